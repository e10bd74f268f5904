package backup

import (
	"time"

	"kiln/internal/layout"
)

// ScheduleFile holds a Schedule as JSON, on a node whose config has one.
const ScheduleFile = "/etc/kiln/backup.json"

// Schedule is what a config says of a server's own backups.
type Schedule struct {
	Off   bool   `json:"off"`
	Hours int    `json:"hours"`
	Keep  int    `json:"keep"`
	Dir   string `json:"dir"`
	// Recipients are public keys. With none, the login user's SSH keys serve.
	Recipients []string `json:"recipients,omitempty"`
}

// DefaultSchedule returns that of a config which says nothing.
func DefaultSchedule() Schedule {
	return Schedule{Hours: 12, Keep: 5, Dir: layout.StateDir + "/backups"}
}

// Due reports whether the next backup is to be made. The timer fires about once an hour, and a clock
// may have been set back.
func (s Schedule) Due(last, now time.Time) bool {
	return now.Sub(last).Abs() > time.Duration(s.Hours)*time.Hour-30*time.Minute
}
