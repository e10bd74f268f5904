// Package cloudconfig has moved to package config.
package cloudconfig

import "kiln/overlay/config"

// Translate is config.Translate.
var Translate = config.Translate
