package client

import (
	"context"
	"encoding/json"

	"cyphers.example/scout/adapters/enrollapi/wire"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/ports"
)

var _ ports.ReceiptClient = client{}

func (c client) ExchangeReceipt(ctx context.Context, held message.Receipt) (message.Receipt, error) {
	body, _ := json.Marshal(held) // text always encodes
	return exchange(ctx, c, wire.ReceiptPath, body, "", lenient[message.Receipt])
}
