package workloadapi

import (
	"bytes"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"

	"connectrpc.com/connect"
	"github.com/spiffe/go-spiffe/v2/bundle/jwtbundle"

	"cyphers.example/scout/adapters/workloadapi/internal/caller"
	"cyphers.example/scout/adapters/workloadapi/internal/wire"
	"cyphers.example/scout/domain/workload"
)

// state is a snapshot in the forms that the API sends, made once for all callers.
type state struct {
	*workload.Snapshot
	// svids has an entry for each of the snapshot's, which is nil if that cannot be served.
	svids     []*wire.X509SVID
	anchors   []byte
	tokenKeys *jwtbundle.Bundle
	jwks      []byte
}

func encode(snapshot *workload.Snapshot) *state {
	s := &state{Snapshot: snapshot, anchors: bytes.Join(snapshot.Bundle.Anchors, nil), tokenKeys: jwtbundle.New(snapshot.Bundle.TrustDomain)}
	var errs error
	for _, svid := range snapshot.SVIDs {
		encoded, err := s.encodeSVID(svid)
		s.svids, errs = append(s.svids, encoded), errors.Join(errs, err)
	}
	for _, key := range snapshot.Bundle.TokenKeys {
		public, err := x509.ParsePKIXPublicKey(key.Key)
		if err == nil {
			err = s.tokenKeys.AddJWTAuthority(key.ID, public)
		}
		errs = errors.Join(errs, err)
	}
	var err error
	if !s.tokenKeys.Empty() {
		s.jwks, err = s.tokenKeys.Marshal()
	}
	if err := errors.Join(errs, err); err != nil {
		slog.Warn("a key cannot be served to workloads", "error", err)
	}
	return s
}

func (s *state) encodeSVID(svid workload.SVID) (*wire.X509SVID, error) {
	if len(svid.Chain) == 0 || len(s.anchors) == 0 {
		return nil, nil
	}
	key, err := x509.MarshalPKCS8PrivateKey(svid.Key)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", svid.Name, err)
	}
	encoded := &wire.X509SVID{SpiffeId: svid.ID.String(), X509SvidKey: key, Bundle: s.anchors, Hint: string(svid.Name)}
	for _, cert := range svid.Chain {
		encoded.X509Svid = append(encoded.X509Svid, cert.Raw...)
	}
	return encoded, nil
}

// view is the state as it applies to one caller at one moment.
type view struct {
	*state
	verdicts []caller.Verdict
	// granted are the indexes of the caller's identities.
	granted []int

	hostChanged, callerChanged <-chan struct{}
}

var errStarting = errors.New("this host does not know yet which identities it has")

func (s *Server) look(ctx context.Context) (view, error) {
	c := connOf(ctx)
	for {
		snapshot, changed := s.source.Workloads()
		if snapshot == nil || !snapshot.Ready {
			return view{}, unavailable(errStarting)
		}
		v := view{state: s.encoded.Load(), hostChanged: changed}
		if v.state == nil || v.Snapshot != snapshot {
			v.state = encode(snapshot)
			s.encoded.Store(v.state)
		}
		v.verdicts, v.callerChanged = c.caller.Match(ctx, snapshot.SVIDs)
		select {
		case <-changed:
			continue // Matching can wait, and an identity may have been withdrawn meanwhile.
		default:
		}
		for i, verdict := range v.verdicts {
			if verdict.Granted {
				v.granted = append(v.granted, i)
			}
		}
		c.entitled.Store(len(v.granted) > 0)
		return v, nil
	}
}

// authorize is look for a caller that must have an identity.
func (s *Server) authorize(ctx context.Context) (view, error) {
	v, err := s.look(ctx)
	if err == nil && len(v.granted) == 0 {
		err = v.refuse("the caller has no identity on this host")
	}
	return v, err
}

// refuse says PermissionDenied only if that is sure, since a client then gives up what it has.
func (v view) refuse(message string) error {
	for i, verdict := range v.verdicts {
		if verdict.Undecided {
			return unavailable(fmt.Errorf("cannot tell whether the caller has the identity %s: %s", v.SVIDs[i].Name, verdict.Reason()))
		}
	}
	return connect.NewError(connect.CodePermissionDenied, fmt.Errorf("%s; `scout workload whoami` says why", message))
}

func unavailable(err error) error { return connect.NewError(connect.CodeUnavailable, err) }
