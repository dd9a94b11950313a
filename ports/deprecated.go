package ports

// Standing is the former name of RevocationStatus.
//
// Deprecated: Use RevocationStatus.
//
//go:fix inline
type Standing = RevocationStatus

// Belongings is the former name of SetupFiles.
//
// Deprecated: Use SetupFiles.
//
//go:fix inline
type Belongings = SetupFiles

// HubHome is the former name of HubDir.
//
// Deprecated: Use HubDir.
//
//go:fix inline
type HubHome = HubDir
