package ports

import (
	"context"

	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/policy"
)

// AssignedAgents finds the agents whose assignments have changed.
type AssignedAgents interface {
	// Assigned lists those whose last assignment moved the change counter into a range.
	Assigned(ctx context.Context, after, through int64) ([]lineage.Agent, error)
}

// ReceiptClient is an EnrollClient that also exchanges receipts of assignments.
type ReceiptClient interface {
	ExchangeReceipt(ctx context.Context, held message.Receipt) (message.Receipt, error)
}

// ReceiptSaver is a DataDir that keeps the receipt of the host's assignments. Load returns it with the identity.
type ReceiptSaver interface {
	SaveReceipt(policy.SignedReceipt) error
}
