package update

import (
	"context"
	"fmt"
	"io"
	"time"

	"kiln/internal/retry"
)

// retries is how often in a row one piece is asked for.
var retries = retry.Policy{Tries: 6, Pause: time.Second}

// stream reads pieces of a blob in rising order, with as few requests as the source allows.
type stream struct {
	update *Update
	blob   Blob
	body   io.ReadCloser
	// rest is what body has left.
	rest Span
}

// read fills data from an offset. The pieces that are wanted next follow with no gap up to runEnd.
func (s *stream) read(ctx context.Context, data []byte, offset, runEnd int64) error {
	_, err := retry.Do(ctx, retries, func() (_ struct{}, err error) {
		if err = s.try(ctx, data, offset, runEnd); err != nil {
			s.close()
		}
		return struct{}{}, err
	})
	return err
}

func (s *stream) try(ctx context.Context, data []byte, offset, runEnd int64) (err error) {
	end := offset + int64(len(data))
	if s.body == nil || offset < s.rest.Start || end > s.rest.End {
		s.close()
		if s.body, s.rest, err = s.update.source.Blob(ctx, s.blob, Span{offset, runEnd}); err != nil {
			return err
		}
	}
	// A source that ignores ranges sends what lies between the pieces too.
	skipped, err := io.CopyN(io.Discard, s.body, offset-s.rest.Start)
	s.update.Moved += skipped
	if err == nil {
		var n int
		n, err = io.ReadFull(s.body, data)
		s.update.Moved += int64(n)
	}
	if err != nil {
		return retry.Temporary(fmt.Errorf("the download was cut (%w); another try keeps what has come", err))
	}
	s.rest.Start = end
	return nil
}

func (s *stream) close() {
	if s.body != nil {
		// Reading to the end lets the connection serve the next request.
		if s.rest.Start == s.rest.End {
			_, _ = io.CopyN(io.Discard, s.body, 1)
		}
		_ = s.body.Close() // only read from
		s.body = nil
	}
}
