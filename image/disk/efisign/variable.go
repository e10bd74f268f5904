package efisign

import (
	"slices"
	"time"

	"kiln/internal/efivar"
	"kiln/internal/gpt"
	"kiln/internal/secureboot"
)

const (
	typeGUID  = 0x0ef1
	pkcs7GUID = "4aafd29d-68df-49ee-8aa9-347d375665a7"
)

// Variable returns a signed write of a variable, as an .auth file holds it. Firmware takes it only if its time
// is later than that of the last.
func Variable(v efivar.Variable, value []byte, at time.Time, key secureboot.Key) ([]byte, error) {
	at = at.UTC()
	stamp := le.AppendUint16(nil, uint16(at.Year()))
	stamp = append(stamp, byte(at.Month()), byte(at.Day()), byte(at.Hour()), byte(at.Minute()), byte(at.Second()))
	stamp = append(stamp, make([]byte, 9)...)
	name := efivar.Wide(v.Name)
	name = name[:len(name)-2]          // without the zero
	vendor, _ := gpt.ParseGUID(v.GUID) // both are constants
	kind, _ := gpt.ParseGUID(pkcs7GUID)
	message := slices.Concat(name, vendor[:], le.AppendUint32(nil, secureboot.Attributes), stamp, value)
	signed, err := signedData(key, oidData, nil, message)
	return slices.Concat(stamp, winCertificate(typeGUID, append(kind[:], signed...)), value), err
}
