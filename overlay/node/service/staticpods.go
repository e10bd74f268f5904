//go:build linux

package service

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"kiln/internal/kube"
	"kiln/k3s"
	"kiln/k3s/logs"
	"kiln/overlay/node/supervisor"
)

// A distribution with static pods reports ready while the pods of its last start still answer, and runs on when
// the new ones fail. So its health is theirs.

// crashRestarts is how many restarts in a row show that a pod fails. A sound one restarts when the API does.
const crashRestarts = 3

// keepsEnding asks for twice as many where the log names no fault: after a boot, RKE2 may kill a sound pod several
// times over, as it takes an old sandbox for the latest.
func keepsEnding(restarts int, log string, config *k3s.Config) bool {
	return restarts >= 2*crashRestarts || restarts >= crashRestarts && logs.LastError(readLog(log), config, "") != ""
}

// staticPod is one as its manifest has it now. Its UID is a hash of all that it runs with.
type staticPod struct{ Name, UID string }

// readStaticPods returns those that have a manifest, each after those that it needs.
func readStaticPods(root string, config *k3s.Config) (pods []staticPod) {
	for _, file := range config.StaticPodFiles() {
		var manifest struct{ Metadata staticPod }
		if text, err := os.ReadFile(root + file); err == nil && yaml.Unmarshal(text, &manifest) == nil {
			pods = append(pods, manifest.Metadata)
		}
	}
	return pods
}

// runs returns how often a pod has restarted, and the log of the last run that is sure to have ended.
func (p staticPod) runs(root string) (restarts int, ended string) {
	files, _ := filepath.Glob(root + "/var/log/pods/*_" + p.UID + "/*/*.log") // a UID is hexadecimal
	number := func(log string) int {
		n, _ := strconv.Atoi(strings.TrimSuffix(filepath.Base(log), ".log"))
		return n
	}
	if len(files) == 0 {
		return 0, ""
	}
	slices.SortFunc(files, func(a, b string) int { return cmp.Compare(number(a), number(b)) })
	return number(files[len(files)-1]), files[max(0, len(files)-2)]
}

// mirrorPod is what the API shows of a static pod.
type mirrorPod struct {
	kube.Meta `json:"metadata"`
	Status    struct {
		Conditions []kube.Condition `json:"conditions"`
	} `json:"status"`
}

func (p staticPod) isReadyAs(m mirrorPod) bool {
	return m.Annotations["kubernetes.io/config.hash"] == p.UID &&
		slices.ContainsFunc(m.Status.Conditions, kube.Condition.IsReady)
}

// podWatch follows the static pods of one start.
type podWatch struct {
	root string
	// since holds, by UID, how often a pod had restarted when it was last seen to be well or excused.
	since map[string]int
	// failing is the log of the pod that keeps ending, if one does.
	failing string
}

// mirrors returns what the API shows of a node's static pods.
func mirrors(ctx context.Context, setup *supervisor.Setup) ([]mirrorPod, error) {
	ctx, cancel := context.WithTimeout(ctx, 15*time.Second)
	defer cancel()
	var pods kube.List[mirrorPod]
	const path = "/api/v1/namespaces/kube-system/pods?labelSelector=tier%3Dcontrol-plane&fieldSelector=spec.nodeName%3D"
	err := Get(ctx, setup, path+NodeName(setup), &pods)
	return pods.Items, err
}

// health judges the pods by what the API shows, or by the error with which it has not.
func (w *podWatch) health(config *k3s.Config, shown []mirrorPod, apiErr error) supervisor.Health {
	if w.since == nil {
		w.since = map[string]int{}
	}
	health := supervisor.Healthy
	// A node that only uses the API is not to blame for its absence.
	if apiErr != nil && config.ServesAPI() {
		health = supervisor.Starting
	}
	w.failing = ""
	for _, p := range readStaticPods(w.root, config) {
		restarts, log := p.runs(w.root)
		isWell := slices.ContainsFunc(shown, p.isReadyAs) || apiErr != nil && !k3s.RunsBeforeAPI(p.Name)
		if _, seen := w.since[p.UID]; isWell || !seen {
			w.since[p.UID] = restarts
		}
		switch {
		case isWell || w.failing != "":
		case keepsEnding(restarts-w.since[p.UID], log, config):
			health, w.failing = supervisor.Crashed, log
		case apiErr == nil:
			health = supervisor.Starting
		}
	}
	return health
}

// runtimePrefix starts each line of a container's log.
var runtimePrefix = regexp.MustCompile(`(?m)^\S+ std(out|err) [FP] `)

// readLog returns the end of what a container has printed, or "".
func readLog(name string) string {
	file, err := os.Open(name)
	if err != nil {
		return ""
	}
	defer file.Close()
	// The usage text that follows a bad flag is long. A shorter file is read from its start.
	_, _ = file.Seek(-256<<10, io.SeekEnd)
	text, _ := io.ReadAll(file)
	return runtimePrefix.ReplaceAllString(string(text), "")
}

var errOtherDistribution = errors.New("this node's data is another distribution's; " +
	"put its image back, or start afresh with kiln-node reset")
