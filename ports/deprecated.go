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

// Sighting is an alias of LastHeartbeat.
//
// Deprecated: Use LastHeartbeat.
//
//go:fix inline
type Sighting = LastHeartbeat

// Member is an alias of RegistryEntry.
//
// Deprecated: Use RegistryEntry.
//
//go:fix inline
type Member = RegistryEntry

// MemberFilter is an alias of AgentFilter.
//
// Deprecated: Use AgentFilter.
//
//go:fix inline
type MemberFilter = AgentFilter

// Census is an alias of AgentCounts.
//
// Deprecated: Use AgentCounts.
//
//go:fix inline
type Census = AgentCounts

// Inbox is an alias of HostMessages.
//
// Deprecated: Use HostMessages.
//
//go:fix inline
type Inbox = HostMessages

// Families is an alias of AgentRecords.
//
// Deprecated: Use AgentRecords.
//
//go:fix inline
type Families = AgentRecords

// HubLine is the former name of EnrollClient.
//
// Deprecated: Use EnrollClient.
//
//go:fix inline
type HubLine = EnrollClient

// KeyHome is the former name of KeyLocation.
//
// Deprecated: Use KeyLocation.
//
//go:fix inline
type KeyHome = KeyLocation
