PREFIX ?= /usr/local
BOARD ?= vm-amd64
# RUN picks end-to-end scenarios or benchmarks by name, as in: make e2e RUN=TestSmoke
RUN ?= .
# AGAIN=1 also runs the scenarios that have passed on this code, and the soak's cuts.
AGAIN ?=

export PATH := $(PATH):/usr/sbin
export CGO_ENABLED := 0
# With the flags of a build's own compiles, kiln and the node programs share compiled packages.
export GOFLAGS += -trimpath -gcflags=all=-dwarf=false '-gcflags=k8s.io/...=-dwarf=false -l'
LINTER_VERSION := v2.12.2
LINTER := .tools/golangci-lint-$(LINTER_VERSION)
# The real programs in the stand-ins for k3s's images. k3s v1.35's Helm job has Helm 3.
PARTS := traefik=3.6.12 kubernetes-helm=3.19.0
PROGRAMS := .tools/$(subst =,-,$(subst $() ,_,$(PARTS)))
IMAGE := dist/quickstart-$(BOARD).img
HOST_ARCH := $(shell go env GOHOSTARCH)
DIST_ARCH ?= $(HOST_ARCH)
GUEST_ARCH := $(if $(findstring amd64,$(BOARD)),amd64,arm64)

# Debian packages, by what needs them.
CROSS_amd64 := gcc-x86-64-linux-gnu libc6-dev-amd64-cross
CROSS_arm64 := gcc-aarch64-linux-gnu libc6-dev-arm64-cross
compiler = ca-certificates gcc libc6-dev $(if $(filter $1,$(HOST_ARCH)),,$(CROSS_$1))
QEMU_amd64 := qemu-utils qemu-system-x86 ipxe-qemu ovmf swtpm
QEMU_arm64 := qemu-utils qemu-system-arm qemu-efi-aarch64 swtpm
JUDGES := age binutils bzip2 cpio cryptsetup-bin dosfstools e2fsprogs efibootmgr erofs-utils gdisk git kmod mtools \
	openssh-client openssl python3-jinja2 qemu-utils sbsigntool sqlite3 systemd util-linux xorriso xz-utils zstd \
	efitools swtpm grub-common $(if $(filter amd64,$(HOST_ARCH)),grub-pc-bin)
E2E_TOOLS := $(JUDGES) device-tree-compiler dnsmasq-base iproute2 socat tmux

.PHONY: help kiln image run test lint e2e-smoke e2e soak bench install dist

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / {printf "%-10s %s\n", $$1, $$2}' Makefile

kiln: ## Compile bin/kiln
	GOGC=400 go build -o bin/kiln ./cmd/kiln

image: kiln ## Build the quick start's image into dist/
	@scripts/need $(call compiler,$(GUEST_ARCH))
	bin/kiln build -f examples/quickstart/kiln.yaml --board $(BOARD) -o dist

run: image ## Boot the quick start in QEMU
	@scripts/need $(QEMU_$(GUEST_ARCH))
	bin/kiln run $(IMAGE) --config examples/quickstart/config.yaml $(RUN_FLAGS)

test: ## Run the tests that need neither k3s nor a VM, and the concurrent ones under the race detector
	@scripts/need $(JUDGES) $(call compiler,$(HOST_ARCH))
	go test ./...
	CGO_ENABLED=1 go test -race $$(scripts/concurrent-packages)

# The linter's cache holds paths, so one that another checkout has filled reports lines that it cannot read.
lint: $(LINTER) ## Run go vet and golangci-lint on all code
	go vet -tags e2e,soak ./...
	GOLANGCI_LINT_CACHE=$(CURDIR)/.tools/lint-cache $(LINTER) run

e2e-smoke: image ## Boot the quick start, use it, cut its power and boot it again
	@scripts/need $(E2E_TOOLS) $(QEMU_amd64)
	go test -tags e2e -count 1 -timeout 40m -v -run '^TestSmoke$$' ./e2e

e2e: image $(PROGRAMS) ## Run the scenarios on real k3s that have not passed on this code; needs root for its namespaces
	@scripts/need $(E2E_TOOLS) $(QEMU_amd64) $(QEMU_arm64) $(call compiler,arm64) u-boot-qemu
	@scripts/need busybox-static curl iptables jq libfaketime
	rm -rf .tools/root && mkdir -p .tools && scripts/extract-root $(IMAGE) .tools/root
	KILN_TEST_K3S=$(CURDIR)/.tools/root/usr/lib/k3s/bin/k3s KILN_TEST_PROGRAMS=$(CURDIR)/$(PROGRAMS)/bin \
		scripts/e2e $(if $(AGAIN),--again) '$(RUN)'

soak: image ## Cut the power of VMs 100 times, going on from the last run; SEED=2 picks other moments
	@scripts/need $(E2E_TOOLS) $(QEMU_amd64)
	@mkdir -p .tools && $(if $(AGAIN),rm -f,touch) .tools/soak-passed
	KILN_SOAK_SEED=$(SEED) go test -tags e2e,soak -count 1 -timeout 8h -v -run '^TestSoak$$/$(RUN)' ./e2e
	@echo "$$(wc -l <.tools/soak-passed) cuts survived, $$(grep -c 'k3s running' .tools/soak-passed) with k3s running"

bench: image ## Measure builds and boots beside the first release's; needs root for mkosi, and 30 GB of disk
	@scripts/need $(E2E_TOOLS) $(QEMU_amd64) mmdebstrap time
	go test -tags e2e -run '^$$' -bench '$(RUN)' -benchtime 1x -timeout 4h ./e2e

install: kiln ## Install kiln into PREFIX/bin
	install -D bin/kiln $(DESTDIR)$(PREFIX)/bin/kiln

dist: kiln ## Pack kiln for Linux on DIST_ARCH into dist/, as an archive and a .deb that need no Go
	scripts/dist bin/kiln $(DIST_ARCH) dist

$(PROGRAMS):
	@command -v micromamba >/dev/null || { echo "Install micromamba, which fetches $(PARTS)." >&2; exit 1; }
	micromamba create -q -y -p $(CURDIR)/$@ -c conda-forge $(PARTS)

# Compiling the linter takes minutes, so conda-forge's build comes first.
$(LINTER):
ifneq ($(shell command -v micromamba),)
	micromamba create -q -y -p $(CURDIR)/$@.env -c conda-forge golangci-lint=$(LINTER_VERSION:v%=%)
	ln -s $(@F).env/bin/golangci-lint $@
else
	GOBIN=$(CURDIR)/.tools go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINTER_VERSION)
	mv .tools/golangci-lint $@
endif
