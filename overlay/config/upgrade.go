package config

import (
	"strings"
	"time"

	"kiln/overlay/config/value"
)

func (t *translator) readUpgrade(v value.Value) { v.Read(t.upgradeKeys()) }

func (t *translator) upgradeKeys() value.Keys {
	return value.Keys{"deadline": value.Into(&t.Plan.UpgradeDeadline, deadline)}
}

func deadline(v value.Value) time.Duration {
	word := v.Word()
	span, err := time.ParseDuration(strings.ToLower(strings.ReplaceAll(word, " ", "")))
	if word != "" && (err != nil || span < time.Minute || span > 24*time.Hour) {
		v.Errorf("must be a time from 1m to 24h, written like 15m or 1h30m, not %.80q", word)
		return 0
	}
	return span
}
