//go:build linux

package host

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"kiln/internal/diag"
	"kiln/internal/layout"
	"kiln/internal/store"
	"kiln/overlay/config/plan"
)

// The commands that have run in this boot, and those that have had their one run for this instance.
const (
	bootCommandsFile     = layout.RunDir + "/commands.json"
	instanceCommandsFile = layout.StateDir + "/commands.json"
)

type commandLog struct {
	Instance string `json:"instance"`
	// Done lists the commands that were started, so that one that reboots the node does so once.
	Done []string `json:"done"`
	// Unfinished counts the runs of those among them that were not seen to end.
	Unfinished map[string]int `json:"unfinished,omitempty"`
}

// maxRuns bounds the runs of a once-only command, which may itself be what takes the node down.
const maxRuns = 2

// timeLimit is how long a phase may hold up the boot. Those before the network get less, as nobody
// can log in to see what hangs.
func timeLimit(phase plan.Phase) time.Duration {
	if phase == plan.PhaseRun {
		return 10 * time.Minute
	}
	return 2 * time.Minute
}

// RunCommands runs the commands of a phase that are due. One that fails does not stop the next, and
// one that takes too long is left running. One call at a time may run beside the other methods.
func (h *Host) RunCommands(ctx context.Context, p *plan.Plan, phase plan.Phase) diag.List {
	var faults diag.List
	var boot commandLog
	if err := store.Load(h.path(bootCommandsFile), &boot); err != nil {
		return diag.List{diag.At(diag.Pos{}, err)}
	}
	repeats := map[string]int{}
	for _, command := range p.Commands {
		script := command.Script
		if command.Written != nil {
			script = command.Written
		}
		text := fmt.Sprintf("%s %q %q", command.Phase, command.Argv, script)
		repeats[text]++
		r := run{command, store.Checksum(fmt.Append(nil, text, repeats[text])), p}
		turn := r.id
		if command.Once {
			turn += " " + p.InstanceID
		}
		if command.Phase != phase || slices.Contains(boot.Done, turn) || ctx.Err() != nil {
			continue
		}
		boot.Done = append(boot.Done, turn)
		err := store.Save(h.path(bootCommandsFile), boot)
		if err == nil && command.Once {
			err = h.runOnce(ctx, r)
		} else if err == nil {
			err = h.runCommand(ctx, r, func(outcome) error { return nil })
		}
		if err != nil {
			faults.Warnf(command.At, "the command did not succeed: %v; its output is in journalctl -u kiln-node", err)
		}
	}
	return faults
}

// run is a command of a plan.
type run struct {
	plan.Command
	id   string
	plan *plan.Plan
}

// updateLog changes the record of once-only commands.
func (h *Host) updateLog(instance string, update func(*commandLog) error) error {
	h.lock.Lock()
	defer h.lock.Unlock()
	record := commandLog{Unfinished: map[string]int{}}
	if err := store.Load(h.path(instanceCommandsFile), &record); err != nil {
		return err
	}
	if record.Instance != instance {
		record = commandLog{Instance: instance, Unfinished: map[string]int{}}
	}
	if err := update(&record); err != nil {
		return err
	}
	return store.Save(h.path(instanceCommandsFile), record)
}

// runOnce runs a command that has not yet run to its end on this instance, and keeps what it changes.
func (h *Host) runOnce(ctx context.Context, r run) error {
	due := false
	err := h.updateLog(r.plan.InstanceID, func(record *commandLog) error {
		switch runs := record.Unfinished[r.id]; {
		case runs >= maxRuns:
			return errors.New("the node went down before it had finished, and it is not run again unless you change it")
		case runs > 0:
			log.Printf("the command at %s was cut short", diag.Printable(r.At.String()))
		case slices.Contains(record.Done, r.id):
			return nil
		default:
			record.Done = append(record.Done, r.id)
		}
		record.Unfinished[r.id]++
		due = true
		return nil
	})
	if err != nil || !due {
		return err
	}
	h.watch()
	return h.runCommand(ctx, r, func(o outcome) error { return h.settle(r, o) })
}

// An outcome says how a wait for a command ended.
type outcome int

const (
	ended   outcome = iota
	running         // past the time limit; another outcome follows
	stopped         // kiln-node is ending first
)

// settle keeps what a once-only command has changed so far, and records its end.
func (h *Host) settle(r run, o outcome) error {
	err := h.credit(o != running)
	if o == running {
		return err
	}
	// Its files must be on the disk before the record that says that it need not run again.
	if state, openErr := os.Open(h.path(layout.StateDir)); openErr == nil {
		err = errors.Join(err, unix.Syncfs(int(state.Fd())), state.Close())
	}
	return errors.Join(err, h.updateLog(r.plan.InstanceID, func(record *commandLog) error {
		// One that a shutdown has stopped may have asked for it, so it is reported and not run again.
		if delete(record.Unfinished, r.id); o == stopped {
			record.Unfinished[r.id] = maxRuns
		}
		return nil
	}))
}

// runCommand runs a command, and tells settle each outcome.
func (h *Host) runCommand(ctx context.Context, r run, settle func(outcome) error) error {
	log.Printf("running the command at %s", diag.Printable(r.At.String()))
	done := make(chan error, 1)
	go func() { done <- h.execute(r) }()
	wait := func(limit <-chan time.Time) (outcome, error) {
		select {
		case err := <-done:
			return ended, errors.Join(err, settle(ended))
		case <-ctx.Done():
			return stopped, errors.Join(ctx.Err(), settle(stopped))
		case <-limit:
			err := fmt.Errorf("it was still running after %v, and the boot went on", timeLimit(r.Phase))
			return running, errors.Join(err, settle(running))
		}
	}
	o, err := wait(time.After(timeLimit(r.Phase)))
	if o == running {
		go func() {
			if _, err := wait(nil); err != nil {
				log.Printf("the command at %s did not succeed: %v", diag.Printable(r.At.String()), err)
			}
		}()
	}
	return err
}

func (h *Host) execute(r run) error {
	argv := r.Argv
	if r.Script != nil {
		// Not under /run, where nothing may be executed.
		argv = []string{h.path(layout.StateDir, "scripts", r.id[:16])}
		// A process forked beside this write would hold the script open, and it could not be run.
		syscall.ForkLock.RLock()
		err := store.Write(argv[0], r.Script, 0o700)
		syscall.ForkLock.RUnlock()
		if err != nil {
			return err
		}
		defer os.Remove(argv[0])
	}
	if len(argv) == 0 {
		return nil
	}
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = h.path("/"), os.Stdout, os.Stderr
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=/root"}
	for name, value := range r.plan.Environment {
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	return cmd.Run()
}
