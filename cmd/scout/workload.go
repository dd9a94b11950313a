package main

import (
	"cmp"
	"fmt"
	"os"
	"os/user"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"cyphers.example/scout/adapters/workloadapi/client"
	"cyphers.example/scout/cmd/internal/cli"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/workload"
)

func workloadCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "workload",
		Short: "Get the identity of a service on this host",
		Long: `These commands ask the running Scout, over its workload socket, for the identities that the Hub's rules
give to whoever runs them. Run them as the service's own user. They take settings only from their flags.`,
		Example: `  scout workload whoami
  scout workload files ~/tls --watch --reload-command 'pg_ctl reload'`,
	}
	cmd.AddCommand(workloadFilesCommand(), workloadJWTCommand(), workloadWhoamiCommand())
	return cmd
}

// workloadCaller holds the flags that every workload command has.
type workloadCaller struct {
	socket string
	name   workload.Name
}

// addFlags keeps the host's settings out, which may name a reload command that is meant for Scout's user.
func (w *workloadCaller) addFlags(cmd *cobra.Command) {
	cmd.Flags().Var(cli.Value(&w.socket, parseSocket), "workload-socket", "`path` of Scout's socket, in place of $SPIFFE_ENDPOINT_SOCKET or "+defaultWorkloadSocket)
	cmd.Flags().StringVar((*string)(&w.name), "workload", "", "`name` of the identity, for a caller that has several")
	cli.FlagsOnly(cmd)
}

func (w *workloadCaller) connect() (*client.Client, error) {
	if address := os.Getenv("SPIFFE_ENDPOINT_SOCKET"); w.socket == "" && address != "" {
		path, err := parseSocketURI(address)
		if err != nil {
			return nil, fault.Usage.Errorf("SPIFFE_ENDPOINT_SOCKET: %w", err)
		}
		return client.New(path), nil
	}
	return client.New(cmp.Or(w.socket, defaultWorkloadSocket)), nil
}

func parseAudience(text string) (string, error) {
	if text == "" {
		return "", fault.Usage.Errorf("it is empty").Hint("name the party that the token is for")
	}
	return text, nil
}

func workloadJWTCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "jwt",
		Short:   "Print a token that proves the caller's identity",
		Long:    `Jwt prints a JWT-SVID. The Hub signs it, so unless Scout has one from the last minutes, the Hub must be reachable.`,
		Example: `  scout workload jwt --audience sts.amazonaws.com`,
	}
	var caller workloadCaller
	var audience []string
	cmd.Flags().Var(cli.List(&audience, parseAudience), "audience", "`party` that the token is for; repeatable")
	_ = cmd.MarkFlagRequired("audience") // the flag exists
	caller.addFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		scout, err := caller.connect()
		if err != nil {
			return err
		}
		defer scout.Close()
		id, err := scout.Identity(cmd.Context(), caller.name)
		if err != nil {
			return err
		}
		token, err := scout.Token(cmd.Context(), id, audience)
		if err != nil {
			return err
		}
		return cli.Print(cmd, map[string]string{"name": string(id.Name), "spiffe_id": id.ID, "token": string(token)}, cli.Line("%s", token))
	}
	return cmd
}

func workloadWhoamiCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "whoami",
		Short: "Show which identities the caller gets, and why not others",
		Long: `Whoami shows what Scout sees of the process that runs it, the identities that it gets, and why each
other rule of this host does not match. It exits with 7 if the caller has none, or not the one that --workload names.`,
		Example: `  sudo -u shop scout workload whoami`,
	}
	var caller workloadCaller
	caller.addFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		scout, err := caller.connect()
		if err != nil {
			return err
		}
		defer scout.Close()
		seen, err := scout.Whoami(cmd.Context())
		if err != nil {
			return err
		}
		if err := cli.Print(cmd, seen, describeCaller(seen)); err != nil {
			return err
		}
		if err = seen.Check(caller.name); fault.KindOf(err) == fault.Denied {
			return fault.Denied.Errorf("%w", err).Hint("run it as the service's user. If its rule is not listed, `scout status` shows whether " +
				"this host is connected or revoked, and `scout-hub workload show NAME` whether the rule picks it")
		}
		return err
	}
	return cmd
}

func describeCaller(seen client.Caller) cli.Parts {
	var fields cli.Fields
	name := fmt.Sprint(seen.UID)
	if found, err := user.LookupId(name); err == nil {
		name += " (" + found.Username + ")"
	}
	fields.Add("user", name)
	groups := []string{describeGroup(seen.GID)}
	for _, gid := range seen.Groups {
		if gid != seen.GID {
			groups = append(groups, describeGroup(gid))
		}
	}
	fields.Add("groups", strings.Join(groups, ", "))
	fields.Add("unit", cmp.Or(seen.Unit, "none: "+seen.NoUnit))
	parts := cli.Parts{fields}

	for _, id := range seen.Identities {
		var fields cli.Fields
		fields.Add("identity", string(id.Name))
		fields.Add("SPIFFE ID", id.ID)
		fields.Add("DNS names", strings.Join(id.DNS, ", "))
		if id.NotAfter.IsZero() {
			fields.Add("certificate", "none; `scout status` says why")
		} else {
			fields.Add("expires", cli.Moment(id.NotAfter, time.Now()))
		}
		parts = append(parts, fields)
	}
	if len(seen.OtherRules) > 0 {
		others := cli.Table{{"OTHER RULE", "WHY NOT"}}
		for _, rule := range seen.OtherRules {
			others.Row(string(rule.Name), rule.Reason)
		}
		parts = append(parts, others)
	}
	return parts
}

func describeGroup(gid uint32) string {
	number := fmt.Sprint(gid)
	if found, err := user.LookupGroupId(number); err == nil {
		return number + " (" + found.Name + ")"
	}
	return number
}
