//go:build e2e && linux

package rollout

import (
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"kiln/e2e/k3stest"
	"kiln/internal/fleet"
	"kiln/internal/progress"
	"kiln/k3s"
)

const parallel = 10

// simulation plays kiln-node for Node objects that have no machine.
type simulation struct {
	t      *testing.T
	server *k3stest.Server
	run    *Run

	mu sync.Mutex
	// asked lists the nodes in the order of their requests.
	asked         []string
	seen          map[string]bool
	busy          []string
	mostAtOnce    int
	bad           string
	beforeUpgrade func(node string)
}

func startSimulation(t *testing.T, servers, agents int) *simulation {
	server := k3stest.New(t)
	// With no kubelets, these controllers would take the nodes for dead.
	server.Start("--disable-cloud-controller",
		"--kube-controller-manager-arg=controllers=*,-node-lifecycle-controller,-node-ipam-controller")
	server.WaitReady()
	config, err := clientcmd.BuildConfigFromFlags("", server.Kubeconfig())
	must(t, err)
	config.Dial, config.QPS = server.Dial, -1
	client, err := kubernetes.NewForConfig(config)
	must(t, err)
	s := &simulation{t: t, server: server, seen: map[string]bool{}, run: &Run{
		Client: client, Target: newTarget(t), Poll: 100 * time.Millisecond,
		Limits: Limits{Parallel: parallel, Force: true, DrainTimeout: 5 * time.Second, NodeTimeout: time.Minute},
	}}
	for i := range servers + agents {
		node := newNode(fmt.Sprintf("agent-%03d", i), nil)
		if i >= agents {
			node = newNode(fmt.Sprint("server-", i-agents), nil)
		}
		node.Spec.Unschedulable = node.Name == "agent-007"
		_, err := client.CoreV1().Nodes().Create(t.Context(), &node, metav1.CreateOptions{})
		must(t, err)
	}
	events, err := client.CoreV1().Nodes().Watch(t.Context(), metav1.ListOptions{})
	must(t, err)
	go func() {
		for event := range events.ResultChan() {
			if node, ok := event.Object.(*corev1.Node); ok {
				s.notice(node)
			}
		}
	}()
	return s
}

func (s *simulation) notice(node *corev1.Node) {
	s.mu.Lock()
	defer s.mu.Unlock()
	request := fleet.Read[fleet.Request](node.Annotations, fleet.RequestAnnotation)
	if request == nil || s.seen[request.ID] {
		return
	}
	s.seen[request.ID], s.asked, s.busy = true, append(s.asked, node.Name), append(s.busy, node.Name)
	s.mostAtOnce = max(s.mostAtOnce, len(s.busy))
	if !node.Spec.Unschedulable || len(s.busy) > 1 && strings.Contains(fmt.Sprint(s.busy), "server") {
		s.t.Errorf("%s is asked while %q are busy (cordoned: %t)", node.Name, s.busy, node.Spec.Unschedulable)
	}
	status := fleet.Read[fleet.Status](node.Annotations, fleet.StatusAnnotation)
	status.Answer = &fleet.Outcome{Request: request.ID, Result: fleet.FellBack, Reason: "no network"}
	if node.Name != s.bad {
		status.Image, status.Answer.Result = newImage, fleet.Good
	}
	go func(hook func(string)) {
		if hook != nil {
			hook(node.Name)
		}
		time.Sleep(200 * time.Millisecond)
		s.with(func() { s.busy = slices.DeleteFunc(s.busy, func(name string) bool { return name == node.Name }) })
		publish := patch{Annotations: map[string]any{fleet.StatusAnnotation: status}}
		if err := s.run.patch(s.t.Context(), node.Name, publish); err != nil && s.t.Context().Err() == nil {
			s.t.Error(err)
		}
	}(s.beforeUpgrade)
}

func (s *simulation) with(use func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	use()
}

func (s *simulation) addPod(node string, changes ...func(*corev1.Pod)) {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "on-" + node, Labels: map[string]string{"app": "db"}},
		Spec: corev1.PodSpec{
			NodeName: node, TerminationGracePeriodSeconds: new(int64(0)),
			Containers: []corev1.Container{{Name: "db", Image: "db"}},
		},
	}
	for _, change := range changes {
		change(pod)
	}
	pods := s.run.Client.CoreV1().Pods(pod.Namespace)
	k3stest.Eventually(s.t, time.Minute, func() error {
		_, err := pods.Create(s.t.Context(), pod, metav1.CreateOptions{})
		return err
	})
	ready := corev1.PodCondition{Type: corev1.PodReady, Status: corev1.ConditionTrue}
	pod.Status = corev1.PodStatus{Phase: corev1.PodRunning, Conditions: []corev1.PodCondition{ready}}
	_, err := pods.UpdateStatus(s.t.Context(), pod, metav1.UpdateOptions{})
	must(s.t, err)
}

func (s *simulation) hasPod(node string) bool {
	_, err := s.run.Client.CoreV1().Pods("default").Get(s.t.Context(), "on-"+node, metav1.GetOptions{})
	return err == nil
}

func (s *simulation) wantStop(ctx context.Context, want string) {
	s.t.Helper()
	if err := s.run.Do(ctx, io.Discard); err == nil || !strings.Contains(err.Error(), want) {
		s.t.Fatalf("the run ends with %v, want %q", err, want)
	}
}

func TestFiveHundredNodes(t *testing.T) {
	s, began := startSimulation(t, 3, 497), time.Now()
	s.addPod("agent-010")
	_, err := s.run.Client.PolicyV1().PodDisruptionBudgets("default").Create(t.Context(), &policyv1.PodDisruptionBudget{
		ObjectMeta: metav1.ObjectMeta{Name: "db"},
		Spec: policyv1.PodDisruptionBudgetSpec{
			MinAvailable: new(intstr.FromInt(1)),
			Selector:     &metav1.LabelSelector{MatchLabels: map[string]string{"app": "db"}},
		},
	}, metav1.CreateOptions{})
	must(t, err)

	s.run.Parallel = 1
	s.wantStop(t.Context(), "stopped at agent-010: cannot drain it")
	s.with(func() {
		if got := strings.Join(s.asked, " "); !strings.HasPrefix(got, "server-0 server-1 server-2 agent-000 ") ||
			!strings.HasSuffix(got, "agent-009") || !s.hasPod("agent-010") {
			t.Fatalf("with a budget in the way, these were asked: %s", got)
		}
	})

	s.addPod("agent-000")
	s.run.Parallel, s.run.DrainTimeout = parallel, time.Minute
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	s.with(func() {
		s.beforeUpgrade = func(node string) {
			if node == "agent-200" {
				if err := s.run.Do(t.Context(), io.Discard); !errors.Is(err, errLocked) {
					t.Errorf("a second run gives %v", err)
				}
				interrupt()
			}
		}
	})
	s.wantStop(ctx, "canceled")
	if plan, err := s.run.Plan(t.Context()); err != nil || len(plan.with(Resume)) == 0 || s.hasPod("agent-010") {
		t.Fatalf("after the interruption nothing is left to resume, or the pod is still there (%v)", err)
	}

	s.with(func() { s.bad = "agent-400" })
	s.wantStop(t.Context(), "stopped at agent-400: its upgrade fell back: no network")
	s.with(func() {
		if after := len(s.asked) - slices.Index(s.asked, s.bad); after > 3*parallel {
			t.Errorf("%d nodes were asked after the one that fell back", after)
		}
		s.bad = ""
	})

	must(t, s.run.Do(t.Context(), io.Discard))
	nodes, err := s.run.list(t.Context())
	must(t, err)
	for _, node := range nodes {
		own := strings.Count(fmt.Sprint(node.Annotations), "kiln/")
		if own != 1 || !strings.Contains(node.Annotations[fleet.StatusAnnotation], newImage.RootHash) ||
			node.Spec.Unschedulable != (node.Name == "agent-007") {
			t.Errorf("%s is left with %v (cordoned: %t)", node.Name, node.Annotations, node.Spec.Unschedulable)
		}
	}
	s.with(func() {
		if len(s.asked) != len(nodes)+1 || s.mostAtOnce < 2 || s.mostAtOnce > parallel {
			t.Errorf("%d nodes got %d requests, up to %d at once", len(nodes), len(s.asked), s.mostAtOnce)
		}
	})
	t.Logf("%d nodes in %s", len(nodes), time.Since(began).Round(time.Second))
}

func TestEmptyDirsPhasesAndRemovals(t *testing.T) {
	s := startSimulation(t, 1, 1)
	var log strings.Builder
	s.run.Progress = progress.New(&log)
	scratch := func(p *corev1.Pod) {
		scratch := corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}
		p.Spec.Volumes = []corev1.Volume{{Name: "tmp", VolumeSource: scratch}}
	}
	s.addPod("server-0", scratch, func(p *corev1.Pod) {
		p.Namespace, p.Labels = "kube-system", map[string]string{"k8s-app": "metrics-server"}
	})
	s.addPod("agent-000", scratch)
	s.wantStop(t.Context(), "stopped at agent-000: cannot drain it: cannot delete Pods that would lose an emptyDir")

	const manifest = "/var/lib/rancher/k3s/server/manifests/local-storage.yaml"
	s.server.WriteFile(manifest, "{apiVersion: v1, kind: ConfigMap, metadata: {name: storage}}\n")
	addon := func(verb string) error {
		_, err := s.server.Kubectl(verb, "-n", "kube-system", "addon/local-storage")
		return err
	}
	k3stest.Eventually(t, time.Minute, func() error { return addon("get") })
	s.run.DeleteEmptyDirData, s.run.NodeTimeout = true, 3*time.Second
	s.wantStop(t.Context(), "all nodes run edge 2.0.0, but after 3s, local-storage is still in the cluster")
	s.server.WriteFile(manifest+".skip", "")
	must(t, addon("delete"))
	must(t, s.run.hasGone(t.Context(), k3s.Component{Manifests: []string{"local-storage.yaml"}}))
	phases := regexp.MustCompile(`(?s)server-0: fetching\n.*agent-000: fetching\n.*waiting for local-storage`)
	if !phases.MatchString(log.String()) {
		t.Errorf("the progress is\n%s", &log)
	}
}
