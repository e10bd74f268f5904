package network

import (
	"cmp"
	"crypto/pbkdf2"
	"crypto/sha1"
	"encoding/hex"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"kiln/overlay/config/unitfile"
	"kiln/overlay/config/value"
)

const (
	defaultWifi     = "wlan0"
	maxAccessPoints = 100
)

type accessPoint struct {
	ssid, password string
	hidden         bool
	// management is netplan's name for the key management, or empty to go by the password.
	management string
	// options are wpa_supplicant's, with their values in its syntax.
	options unitfile.Options
}

var keyManagement = map[string]string{
	"none": "NONE", "psk": "WPA-PSK WPA-PSK-SHA256", "psk-sha256": "WPA-PSK WPA-PSK-SHA256", "sae": "SAE",
	"eap": "WPA-EAP", "eap-sha256": "WPA-EAP WPA-EAP-SHA256",
}

// AddWifi adds one of k3OS's Wi-Fi networks, which are joined with DHCP on the first radio.
func (c *Config) AddWifi(v value.Value) {
	var ap accessPoint
	name, password := value.Into(&ap.ssid, value.Value.Text), value.Into(&ap.password, value.Value.Text)
	if !v.Clean(func() {
		v.Read(value.Keys{
			"name": name, "ssid": name, "passphrase": password, "pass": password, "password": password,
			"hidden": value.Into(&ap.hidden, value.Value.Bool),
		})
	}) {
		return
	}
	l := c.links[defaultWifi]
	if l == nil || l.kind != wifi {
		l = c.define(defaultWifi, wifi, "k3os.wifi", v.At)
		l.dhcp4 = true
	}
	l.addAccessPoint(v, ap)
}

func (l *link) readAccessPoints(v value.Value) {
	for _, entry := range v.Entries() {
		ap := accessPoint{ssid: entry.Key, options: unitfile.Options{}}
		password := value.Into(&ap.password, value.Value.Text)
		text := func(name string) func(value.Value) {
			return set(ap.options, name, func(v value.Value) string { return wpaString(v.Text()) })
		}
		phase2 := func(v value.Value) string { return wpaString("auth=" + v.Word()) }
		auth := value.Keys{
			"key-management": value.Into(&ap.management, choice("none", "psk", "psk-sha256", "sae", "eap", "eap-sha256")),
			"method":         set(ap.options, "eap", choice("TLS", "PEAP", "TTLS", "PWD")),
			"password":       password, "identity": text("identity"), "anonymous-identity": text("anonymous_identity"),
			"ca-certificate": text("ca_cert"), "client-certificate": text("client_cert"), "client-key": text("private_key"),
			"client-key-password": text("private_key_passwd"),
			"phase2-auth":         set(ap.options, "phase2", phase2),
		}
		anyChannel := value.Unsupported("the radio picks the band and the channel")
		entry.Read(value.Keys{
			"password": password, "hidden": value.Into(&ap.hidden, value.Value.Bool), "bssid": set(ap.options, "bssid", mac),
			"auth": func(v value.Value) { v.Read(auth) }, "mode": func(v value.Value) { v.OneOf("infrastructure") },
			"band": anyChannel, "channel": anyChannel,
		})
		l.addAccessPoint(entry, ap)
	}
}

var (
	rawKey = regexp.MustCompile(`^[0-9a-fA-F]{64}$`)
	// quotable text needs no escape in wpa_supplicant's file, which has none.
	quotable = regexp.MustCompile(`^[ !#-~]*$`)
)

func (l *link) addAccessPoint(v value.Value, ap accessPoint) {
	if ap.management == "" && ap.password != "" {
		ap.management = "psk"
	}
	switch n := len(ap.password); {
	case ap.ssid == "" || len(ap.ssid) > 32:
		v.Errorf("needs a network name of 1 to 32 bytes")
	case strings.HasPrefix(ap.management, "psk") && (n < 8 || n > 63) && !rawKey.MatchString(ap.password):
		v.Errorf("needs a passphrase of 8 to 63 characters, or a key of 64 hex digits")
	case len(l.accessPoints) >= maxAccessPoints:
		v.Errorf("is past the limit of %d Wi-Fi networks", maxAccessPoints)
	default:
		replaced := func(old accessPoint) bool { return old.ssid == ap.ssid }
		l.accessPoints = append(slices.DeleteFunc(l.accessPoints, replaced), ap)
	}
}

func wpaString(text string) string {
	if quotable.MatchString(text) {
		return `"` + text + `"`
	}
	return hex.EncodeToString([]byte(text))
}

// supplicantConfig returns the file for wpa_supplicant@.service.
func (l *link) supplicantConfig() []byte {
	text := []byte(unitfile.Header + "ctrl_interface=/run/wpa_supplicant\n")
	if l.countryCode != "" {
		text = fmt.Appendf(text, "country=%s\n", strings.ToUpper(l.countryCode))
	}
	for _, ap := range l.accessPoints {
		text = fmt.Appendf(text, "\nnetwork={\n\t%s\n}\n", strings.Join(ap.lines(), "\n\t"))
	}
	return text
}

func (ap accessPoint) lines() []string {
	lines := []string{"key_mgmt=" + keyManagement[cmp.Or(ap.management, "none")]}
	switch {
	case ap.management == "sae":
		lines = append(lines, "ieee80211w=2", "sae_password="+wpaString(ap.password))
	case strings.HasPrefix(ap.management, "psk"):
		lines = append(lines, "ieee80211w=1", "psk="+ap.sharedKey())
	case ap.password != "":
		lines = append(lines, "password="+wpaString(ap.password))
	}
	if ap.hidden {
		lines = append(lines, "scan_ssid=1")
	}
	for name, text := range ap.options {
		lines = append(lines, name+"="+text)
	}
	slices.Sort(lines)
	return append([]string{"ssid=" + wpaString(ap.ssid)}, lines...)
}

// sharedKey gives the passphrase or, if that cannot be quoted, the key that WPA derives from it.
func (ap accessPoint) sharedKey() string {
	switch {
	case rawKey.MatchString(ap.password):
		return ap.password
	case quotable.MatchString(ap.password):
		return wpaString(ap.password)
	}
	// Only FIPS-only mode makes this fail, and wpa_supplicant then refuses the empty key.
	key, _ := pbkdf2.Key(sha1.New, ap.password, []byte(ap.ssid), 4096, 32)
	return hex.EncodeToString(key)
}
