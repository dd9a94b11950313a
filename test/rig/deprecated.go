package rig

// Patience is the former name of Timeout.
//
// Deprecated: Use Timeout.
//
//go:fix inline
const Patience = Timeout
