package message

import "cyphers.example/scout/domain/policy"

// Receipt is the request and the reply in which a host and its Hub exchange receipts of assignments. The request
// has the host's if that is the later one. The reply has the Hub's, unless nothing was ever assigned.
type Receipt struct {
	Receipt policy.SignedReceipt `json:"receipt,omitempty"`
}

// SyncReceipt tells a host that its receipt is not the Hub's. Only the Hub itself sends it.
const SyncReceipt CommandName = "sync_receipt"
