package fault

// DeviceAway is the former name of DeviceUnavailable.
//
// Deprecated: Use DeviceUnavailable.
//
//go:fix inline
const DeviceAway = DeviceUnavailable
