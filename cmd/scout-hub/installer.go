package main

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"cyphers.example/scout/adapters/adminapi/client"
	"cyphers.example/scout/adapters/adminapi/wire"
	"cyphers.example/scout/cmd/internal/cli"
	"cyphers.example/scout/domain/endpoint"
	"cyphers.example/scout/domain/fault"
)

func installerCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "installer",
		Short: "Print a shell script that installs Scout on a host and enrolls it",
		Long: `Print one POSIX shell script that holds the Hub's URL, both pins and scout itself, and no secret.
Run as root and given a token, it installs the service, enrolls the host and starts it.

The URL and the pins come from the running Hub. With --hub-url, a Hub on this host need not be running.`,
		Example: `  scout-hub installer > install-scout.sh
  scout-hub installer --binary amd64=scout-linux-amd64 --binary arm64=scout-linux-arm64 > install-scout.sh`,
	}
	var hubURL string
	var files map[string]string
	flags := cmd.Flags()
	flags.Var(cli.Value(&hubURL, endpoint.Enroll.Parse), "hub-url", "the https:// `URL` at which hosts enroll (default: the one that the Hub hands out)")
	flags.Var(cli.Pairs(&files), "binary", "a scout to carry, as `ARCH=FILE` with amd64 or arm64; repeatable (default: the one beside scout-hub)")
	cli.Conceal(flags, "hub-url")
	hub := adminFlags(cmd)

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if out, ok := cmd.OutOrStdout().(*os.File); ok && term.IsTerminal(int(out.Fd())) {
			return fault.Usage.Errorf("the installer is megabytes long, and standard output is a terminal").Hint("add `> install-scout.sh`")
		}
		binaries, err := readBinaries(files)
		if err != nil {
			return err
		}
		info, err := findEnrollInfo(cmd, hub, hubURL)
		if err != nil {
			return err
		}
		script, err := installer{info, binaries}.script()
		if err != nil {
			return err
		}
		for _, binary := range binaries {
			if binary.dynamic {
				fmt.Fprint(cmd.ErrOrStderr(), cli.Line("note: the scout for %s needs a C library as new as the one it was built with; the static one from `make dist` runs on any Linux", binary.Arch))
			}
		}
		return cli.Print(cmd, struct {
			wire.EnrollInfo
			Script string `json:"script"`
		}{info, script.String()}, script)
	}
	return cmd
}

func findEnrollInfo(cmd *cobra.Command, a *admin, hubURL string) (wire.EnrollInfo, error) {
	if s := a.offlineStorage(cmd, ""); s != nil && hubURL != "" {
		defer s.close()
		pins, err := s.inspect(cmd)
		return wire.EnrollInfo{HubURL: hubURL, Pins: pins}, err
	}
	var info wire.EnrollInfo
	err := a.with(cmd, func(hub *client.Client) (err error) {
		info, err = client.Call(cmd.Context(), hub, wire.ShowEnrollInfo, wire.None{})
		return err
	})
	if hubURL != "" {
		info.HubURL = hubURL
	}
	return info, err
}
