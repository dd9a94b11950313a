package workloadapi

import (
	"context"
	"errors"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"cyphers.example/scout/adapters/workloadapi/internal/wire"
)

// recheckInterval is how often a stream looks for what sends no notice: a changed user, or a D-Bus that is back.
const recheckInterval = 30 * time.Second

// streamOf sends the caller's whole state at once, and again whenever it differs. It ends when the caller's right does.
func streamOf[M any, P interface {
	*M
	proto.Message
}](s *Server, message func(view) (P, error)) func(context.Context, *wire.Empty, *connect.ServerStream[M]) error {
	return func(ctx context.Context, _ *wire.Empty, stream *connect.ServerStream[M]) error {
		for sent := P(nil); ; {
			v, err := s.authorize(ctx)
			if err != nil {
				return err
			}
			next, err := message(v)
			if err != nil {
				return err
			}
			if sent == nil || !proto.Equal(sent, next) {
				if err := stream.Send(next); err != nil {
					return err
				}
			}
			sent = next
			select {
			case <-v.hostChanged:
			case <-v.callerChanged:
			case <-time.After(recheckInterval):
			case <-s.stopping:
				// Canceled would end a go-spiffe watch for good.
				return unavailable(errors.New("this host's Scout is stopping"))
			case <-ctx.Done():
				return ctx.Err()
			}
		}
	}
}

var (
	errNoCertificate = errors.New("the caller's identity has no valid certificate; `scout status` says why")
	errNoBundle      = errors.New("this host has no bundle yet; `scout status` says why")
)

func (v view) x509SVIDs() (*wire.X509SVIDResponse, error) {
	response := &wire.X509SVIDResponse{Crl: v.CRLs}
	for _, i := range v.granted {
		if v.svids[i] != nil {
			response.Svids = append(response.Svids, v.svids[i])
		}
	}
	if len(response.Svids) == 0 {
		return nil, unavailable(errNoCertificate)
	}
	return response, nil
}

func (v view) x509Bundles() (*wire.X509BundlesResponse, error) {
	if len(v.anchors) == 0 {
		return nil, unavailable(errNoBundle)
	}
	return &wire.X509BundlesResponse{Crl: v.CRLs, Bundles: map[string][]byte{v.Bundle.TrustDomain.IDString(): v.anchors}}, nil
}

func (v view) jwtBundles() (*wire.JWTBundlesResponse, error) {
	if v.jwks == nil {
		return nil, unavailable(errNoBundle)
	}
	return &wire.JWTBundlesResponse{Bundles: map[string][]byte{v.Bundle.TrustDomain.IDString(): v.jwks}}, nil
}
