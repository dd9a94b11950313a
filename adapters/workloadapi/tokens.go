package workloadapi

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"connectrpc.com/connect"
	"github.com/spiffe/go-spiffe/v2/spiffeid"
	"github.com/spiffe/go-spiffe/v2/svid/jwtsvid"
	"google.golang.org/protobuf/types/known/structpb"

	"cyphers.example/scout/adapters/workloadapi/internal/wire"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/workload"
)

func (s *Server) fetchJWTSVID(ctx context.Context, request *wire.JWTSVIDRequest) (*wire.JWTSVIDResponse, error) {
	if len(request.Audience) == 0 || slices.Contains(request.Audience, "") {
		return nil, invalid(errors.New("a token needs an audience, and none may be empty"))
	}
	if _, err := spiffeid.FromString(request.SpiffeId); err != nil && request.SpiffeId != "" {
		return nil, invalid(fmt.Errorf("spiffe_id is not a SPIFFE ID: %w", err))
	}
	v, err := s.authorize(ctx)
	if err != nil {
		return nil, err
	}
	wanted := v.granted
	if request.SpiffeId != "" {
		at := slices.IndexFunc(wanted, func(i int) bool { return v.SVIDs[i].ID.String() == request.SpiffeId })
		if at < 0 {
			return nil, v.refuse("the caller does not have that identity")
		}
		wanted = wanted[at : at+1]
	}
	spend := func() error { return s.tokens.spend(connOf(ctx).caller.UID) }
	response := &wire.JWTSVIDResponse{}
	for _, i := range wanted {
		svid := v.SVIDs[i]
		token, err := s.source.WorkloadToken(ctx, workload.TokenRequest{Name: svid.Name, Audience: request.Audience}, spend)
		if fault.KindOf(err) == fault.Usage {
			return nil, invalid(err)
		}
		// Even a Hub's refusal is no withdrawal, since that Hub may be sick or restored.
		if err != nil {
			return nil, unavailable(fmt.Errorf("cannot get a token for %s: %w", svid.Name, err))
		}
		response.Svids = append(response.Svids, &wire.JWTSVID{SpiffeId: svid.ID.String(), Svid: string(token), Hint: string(svid.Name)})
	}
	// The Hub can be slow, and meanwhile a name may have gone to another caller, or come to mean another ID.
	later, err := s.authorize(ctx)
	if err != nil {
		return nil, err
	}
	for _, i := range wanted {
		if !later.grants(v.SVIDs[i].Identity) {
			return nil, unavailable(fmt.Errorf("the identity %s changed during the request", v.SVIDs[i].Name))
		}
	}
	return response, nil
}

func (v view) grants(id workload.Identity) bool {
	return slices.ContainsFunc(v.granted, func(i int) bool { return v.SVIDs[i].Name == id.Name && v.SVIDs[i].Digest() == id.Digest() })
}

func (s *Server) validateJWTSVID(ctx context.Context, request *wire.ValidateJWTSVIDRequest) (*wire.ValidateJWTSVIDResponse, error) {
	if request.Audience == "" || request.Svid == "" {
		return nil, invalid(errors.New("both audience and svid are required"))
	}
	v, err := s.authorize(ctx)
	if err != nil {
		return nil, err
	}
	if v.jwks == nil {
		return nil, unavailable(errNoBundle)
	}
	svid, err := jwtsvid.ParseAndValidate(request.Svid, v.tokenKeys, []string{request.Audience})
	if err != nil {
		return nil, invalid(err)
	}
	claims, err := structpb.NewStruct(svid.Claims)
	if err != nil {
		return nil, invalid(err)
	}
	return &wire.ValidateJWTSVIDResponse{SpiffeId: svid.ID.String(), Claims: claims}, nil
}

func invalid(err error) error { return connect.NewError(connect.CodeInvalidArgument, err) }
