//go:build linux

package node

import (
	"context"
	"slices"
	"sync"
	"time"

	"kiln/internal/diag"
	"kiln/internal/wait"
	"kiln/overlay/config"
	"kiln/overlay/config/plan"
	"kiln/overlay/node/datasource"
	"kiln/overlay/node/sources"
)

// reading is what the data source has given so far.
type reading struct {
	sources  []plan.Source
	warnings diag.List
	// includes are those that were looked for.
	includes []plan.Include
	// unread says which source is named or detected, but has never been read.
	unread error
}

type loadFunc func(context.Context, datasource.Options) ([]plan.Source, error)

// dataSource reads drives at once, and servers in the background.
type dataSource struct {
	load    loadFunc
	options datasource.Options
	// changed is called, from another goroutine, when there is a new reading.
	changed func()
	// online is raised while the node has an address.
	online wait.Signal

	// local are the sources that the node's own disk names. options.Named also has those that they name.
	local []string
	stop  context.CancelFunc

	// loading keeps a read that was stopped from overlapping the next.
	loading sync.Mutex
	lock    sync.Mutex
	last    reading
}

// followData returns what the data sources have given for the config on the node's disk.
func (d *Daemon) followData(ctx context.Context, local *sources.Local) reading {
	image := d.image
	d.data.options.Cmdline, d.data.options.Settled = local.Cmdline, d.supervisor.Current != nil
	return d.data.follow(ctx, func(fetched []plan.Source) *plan.Plan {
		return config.Translate(local.With(fetched), image)
	})
}

// follow returns the latest reading. translate says what the config names, given fetched sources: a
// drive's config may name a URL, for instance. It is also called from other goroutines.
func (s *dataSource) follow(ctx context.Context, translate func(fetched []plan.Source) *plan.Plan) reading {
	s.options.Translate = translate
	if local := translate(nil).DataSources; s.stop == nil || !slices.Equal(local, s.local) {
		s.local, s.options.Named = local, local
		s.restart(ctx)
	}
	for {
		last := s.latest()
		p := translate(last.sources)
		more := slices.DeleteFunc(p.DataSources, func(name string) bool { return slices.Contains(s.options.Named, name) })
		if len(more) == 0 && slices.Equal(p.Includes, last.includes) || ctx.Err() != nil {
			return last
		}
		s.options.Named = slices.Concat(s.options.Named, more)
		s.restart(ctx)
	}
}

func (s *dataSource) latest() reading {
	s.lock.Lock()
	defer s.lock.Unlock()
	return s.last
}

func (s *dataSource) restart(ctx context.Context) {
	if s.stop != nil {
		s.stop()
	}
	ctx, s.stop = context.WithCancel(ctx)
	go s.fetch(ctx, s.options, s.read(ctx, s.options))
}

func (s *dataSource) read(ctx context.Context, options datasource.Options) error {
	s.loading.Lock()
	defer s.loading.Unlock()
	var r reading
	options.Warn = func(err error) { r.warnings.Warnf(diag.Pos{}, "%v", err) }
	r.sources, r.unread = s.load(ctx, options)
	r.includes = options.Translate(r.sources).Includes
	s.lock.Lock()
	defer s.lock.Unlock()
	if ctx.Err() == nil {
		s.last = r
	}
	return r.unread
}

// fetch tries until all has been read. If that was so from the start, the kept copy serves until the
// network is there to refresh it.
func (s *dataSource) fetch(ctx context.Context, options datasource.Options, unread error) {
	options.Network = true
	online := s.online
	for pause := time.Second; ; pause = min(pause*3/2, 15*time.Second) {
		var retry <-chan time.Time
		if unread != nil {
			retry = time.After(pause)
		}
		select {
		case <-ctx.Done():
			return
		case <-online:
			online = nil
		case <-retry:
		}
		before := unread
		if unread = s.read(ctx, options); unread == nil {
			s.changed()
			return
		}
		if before == nil || unread.Error() != before.Error() {
			s.changed()
		}
	}
}
