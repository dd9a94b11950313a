package wire

// ReceiptPath takes a POST of a message.Receipt, with a certificate, and answers with another.
const ReceiptPath = "/v1/receipt"
