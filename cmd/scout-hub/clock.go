package main

import "time"

// systemNow reads this machine's clock. Whatever a Hub signs or stores takes its time from here.
var systemNow = time.Now

// now is the time that a Hub's services go by.
func (h *hub) now() time.Time { return h.health.Clock.Now() }
