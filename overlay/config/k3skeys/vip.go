package k3skeys

import (
	"kiln/k3s"
	"kiln/overlay/config/value"
)

func (r *Reader) readVIP(v value.Value) {
	word := v.Word()
	if word == "" {
		return
	}
	address, err := k3s.ParseVIP(word)
	if err != nil {
		v.Errorf("%v", err)
		return
	}
	r.Part.Layer.VIP = k3s.Value{Text: address.String(), At: v.At}
}
