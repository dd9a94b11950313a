package wire

// HostTrustPath is a GET, with a certificate. It answers a hosttrust.Offer of up to MaxTrust bytes.
const HostTrustPath = "/v1/host-trust"
