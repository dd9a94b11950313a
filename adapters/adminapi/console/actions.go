package console

import (
	"context"
	"encoding/json"
	"net/url"
	"strings"

	"cyphers.example/scout/adapters/adminapi/client"
	"cyphers.example/scout/adapters/adminapi/wire"
	"cyphers.example/scout/app/auth"
	"cyphers.example/scout/app/enrollment"
	"cyphers.example/scout/app/fleet"
	"cyphers.example/scout/domain/attest"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/span"
)

// action is something that a button does.
type action struct {
	// Key is the form's field "do".
	Key, Title, Effect string
	Section            section
	Destructive        bool
	// Subject is the form's field that names what it acts on. Only "agent" may be repeated.
	Subject string
	need    auth.Permission
	// check, if set, refuses what was typed before anything is done.
	check func(url.Values) error
	run   func(ctx context.Context, hub *client.Client, form url.Values, subject string) (result, error)
}

var actions = []action{
	{
		Key: "label", Title: "Change labels", Section: "hosts", Subject: "agent", run: label,
		Effect: "Labels that you assign count for workload rules, so hosts may gain or lose identities. No host can change them.",
		check:  func(form url.Values) error { _, err := labelEdit(form); return err },
	},
	{
		Key: "rotate", Title: "Rotate", Section: "hosts", Subject: "agent", run: command(message.Rotate),
		Effect: "Each host makes a new key and gets a new certificate. One that is not connected has 30 seconds to connect.",
	},
	{Key: "doctor", Title: "Run doctor", Section: "hosts", Subject: "agent", run: command(message.Doctor), Effect: "The host tests each link to the Hub. Nothing is changed."},
	{
		Key: "revoke", Title: "Revoke", Section: "hosts", Subject: "agent", Destructive: true, run: revoke,
		Effect: "This cannot be undone. Connections are cut, and every certificate is revoked, also those of workloads. To come back, a host needs a new token.",
	},
	{
		Key: "recover", Title: "Make a recovery token", Section: "hosts", Subject: "agent", Destructive: true, run: recoverAgent,
		Effect: "Whoever uses the token becomes this host, with its id and its workloads, and the certificates that it has now are revoked.",
	},
	{Key: "unflag", Title: "Clear flags", Section: "hosts", Subject: "agent", run: unflag, Effect: "Remove the cause first, or the flag comes back."},
	{
		Key: "approve", Title: "Approve", Section: "requests", Subject: "agent", Destructive: true, run: approve,
		Effect: "The host comes back under a new key when it next asks. Whoever boots another system on that machine can ask too, so know why its key failed.",
	},
	{
		Key: "approve-pcrs", Title: "Approve PCR values", Section: "requests", Subject: "pcrs", Destructive: true, run: approvePCRs,
		Effect: "Every host that proves these values, its old key and its old selection of PCRs comes back, now or within the time given.",
		check:  func(form url.Values) error { _, err := span.Parse(form.Get("for")); return err },
	},
	{Key: "cancel-pcrs", Title: "Cancel the approval", Section: "requests", Subject: "pcrs", run: approvePCRs, Effect: "The hosts that came back stay. Others wait again."},
	{
		Key: "revoke-token", Title: "Revoke the token", Section: "add", Subject: "token", Destructive: true, need: auth.ManageTokens, run: revokeToken,
		Effect: "No further host can enroll with it. Those that have stay.",
	},
}

func labelEdit(form url.Values) (edit lineage.Edit, err error) {
	edit.Unlabel = strings.Fields(strings.ReplaceAll(form.Get("unlabel"), ",", " "))
	if edit.Labels, err = parseLabels(form.Get("labels")); err != nil {
		return edit, err
	}
	if len(edit.Labels)+len(edit.Unlabel) == 0 {
		return edit, fault.Usage.Errorf("no label is given").Hint("name one to assign, or one to remove")
	}
	return edit, edit.Check()
}

func label(ctx context.Context, hub *client.Client, form url.Values, id string) (result, error) {
	edit, _ := labelEdit(form) // it was checked
	_, err := client.Call(ctx, hub, wire.SetAgent, wire.AgentEdit{Agent: id, Edit: edit})
	return result{Done: "Labels changed"}, err
}

func revoke(ctx context.Context, hub *client.Client, form url.Values, id string) (result, error) {
	agent, err := client.Call(ctx, hub, wire.RevokeAgentFor, wire.Revocation{AgentName: wire.AgentName{Agent: id}, Reason: form.Get("reason")})
	if agent.Connected {
		return result{Done: "Revoked, but a Hub still has it connected: stop any Hub that has lost the database"}, err
	}
	return result{Done: "Revoked"}, err
}

func unflag(ctx context.Context, hub *client.Client, _ url.Values, id string) (result, error) {
	_, err := client.Call(ctx, hub, wire.UnflagAgent, wire.AgentName{Agent: id})
	return result{Done: "Flags cleared"}, err
}

func recoverAgent(ctx context.Context, hub *client.Client, _ url.Values, id string) (result, error) {
	token, err := client.Call(ctx, hub, wire.RecoveryToken, wire.RecoveryRequest{Agent: id})
	if err != nil {
		return result{}, err
	}
	return result{Done: "Token made", Token: &token}, nil
}

func command(name message.CommandName) func(context.Context, *client.Client, url.Values, string) (result, error) {
	return func(ctx context.Context, hub *client.Client, _ url.Values, id string) (result, error) {
		outcomes, err := client.Collect(ctx, hub, wire.CommandAgents, fleet.CommandRequest{Name: name, Agent: id})
		if err != nil {
			return result{}, err
		}
		if len(outcomes) != 1 || outcomes[0].Verdict == fleet.NoAnswer {
			return result{}, fault.Unreachable.Errorf("the host did not answer").Hint("run `scout doctor` on the host itself")
		}
		outcome, diagnosis := outcomes[0], new(message.Diagnosis)
		switch {
		case name == message.Doctor && json.Unmarshal(outcome.Output, diagnosis) == nil:
			return result{Done: "Answered", Diagnosis: diagnosis}, nil
		case outcome.Verdict != fleet.Done:
			return result{}, fault.Internal.Errorf("the host says: %s", outcome.Error).Hint("%s", outcome.Hint)
		case name == message.Doctor:
			return result{}, fault.Protocol.Errorf("the host's answer is no diagnosis").Hint("run `scout doctor` on the host itself")
		}
		return result{Done: "Rotated"}, nil
	}
}

// approve names the key that the page showed, so that a request which has changed since is refused.
func approve(ctx context.Context, hub *client.Client, form url.Values, id string) (result, error) {
	key, err := pki.ParseFingerprint(form.Get("key"))
	if err == nil {
		_, err = client.Call(ctx, hub, wire.ApproveAgent, wire.AgentApproval{Agent: id, Key: key})
	}
	return result{Done: "Approved. It comes back when it next asks"}, err
}

func approvePCRs(ctx context.Context, hub *client.Client, form url.Values, digest string) (done result, err error) {
	request := enrollment.PCRApprovalRequest{Cancel: form.Get("do") == "cancel-pcrs"}
	if done.Done = "No longer approved"; !request.Cancel {
		request.For, _ = span.Parse(form.Get("for")) // it was checked
		done.Done = "Approved for " + request.For.String()
	}
	if request.Digest, err = attest.ParsePCRDigest(digest); err == nil {
		_, err = client.Call(ctx, hub, wire.ApprovePCRs, request)
	}
	return done, err
}

func revokeToken(ctx context.Context, hub *client.Client, _ url.Values, id string) (result, error) {
	_, err := client.Call(ctx, hub, wire.RevokeToken, wire.TokenID{ID: lineage.TokenID(id)})
	return result{Done: "Revoked"}, err
}
