// Package cli holds what both programs share: reading settings and secrets, printing output
// and errors, and exit codes.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"slices"
	"syscall"

	"github.com/spf13/cobra"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/text"
)

// Main runs the command line and returns the exit code. SIGINT or SIGTERM ends the
// command's context, and a second one ends the process.
//
// It gives root --config, --json, --log-format, --log-level and a version command.
// Commands use RunE, by when their flags hold the settings from every source.
// A command without Args takes no arguments.
func Main(root *cobra.Command, options ...Option) int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop)
	return Run(ctx, root, os.Args[1:], options...)
}

// Run is Main with a given context and arguments. A command tree runs only once.
func Run(ctx context.Context, root *cobra.Command, args []string, options ...Option) int {
	p := &program{root: root}
	for _, option := range options {
		option(p)
	}
	p.configure()
	root.SetArgs(append([]string{}, args...)) // given nil, cobra would read os.Args
	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	if !p.started {
		err = usageError(cmd, err)
	}
	report(root.ErrOrStderr(), root.Name(), err)
	return int(fault.KindOf(err))
}

// Option adjusts how a program reads its config file.
type Option func(*program)

type program struct {
	root          *cobra.Command
	defaultConfig string
	sections      []section
	configPath    string
	logging       logging
	started       bool // the command line was accepted
}

// extraCommands are those that a build tag adds.
var extraCommands []func() *cobra.Command

func (p *program) configure() {
	root := p.root
	root.SilenceErrors, root.SilenceUsage = true, true
	root.Version = Version()

	flags := root.PersistentFlags()
	flags.StringVar(&p.configPath, configFlag, p.defaultConfig, "TOML `file` of settings, named as flags are but with underscores")
	flags.Bool(jsonFlag, false, "print data as JSON")
	p.logging.addFlags(flags)

	walk(root, p.prepare)

	// These are added afterwards, so that they work with a broken config file.
	addCommonCommands(root)
	for _, extra := range extraCommands {
		root.AddCommand(extra())
	}
	walk(root, refuseUnknownSubcommands)
	walk(root, p.markStarted)
}

// prepare makes a command load its settings after its arguments are accepted. That is before its
// own hooks run, and before cobra checks required flags.
func (p *program) prepare(cmd *cobra.Command) {
	if cmd.RunE == nil {
		return
	}
	accept := cmd.Args
	if accept == nil {
		accept = noArguments
	}
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if err := accept(cmd, args); err != nil {
			return err
		}
		if err := p.loadSettings(cmd); err != nil {
			return err
		}
		p.logging.start(cmd.ErrOrStderr())
		return nil
	}
}

// markStarted separates a command's own errors from cobra's, which are all usage errors.
func (p *program) markStarted(cmd *cobra.Command) {
	if run := cmd.RunE; run != nil {
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			p.started = true
			return run(cmd, args)
		}
	}
}

// noArguments does not repeat a stray argument, which may be a token that lost its flag.
func noArguments(cmd *cobra.Command, args []string) error {
	switch {
	case len(args) == 0:
		return nil
	case cmd.HasSubCommands():
		return unknownCommand(cmd, args[0])
	default:
		return fmt.Errorf("`%s` takes only flags, and was given an argument", cmd.CommandPath())
	}
}

// refuseUnknownSubcommands makes a typo under a group an error. Cobra would print the
// group's help and succeed.
func refuseUnknownSubcommands(cmd *cobra.Command) {
	if !cmd.Runnable() && cmd.HasSubCommands() {
		cmd.Args = noArguments
		cmd.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
		cmd.SetFlagErrorFunc(func(failed *cobra.Command, err error) error {
			// After a mistyped command, its flags are unknown too. Name the cause.
			if failed.HasSubCommands() && failed.Flags().NArg() > 0 {
				return unknownCommand(failed, failed.Flags().Arg(0))
			}
			return err
		})
	}
}

func unknownCommand(group *cobra.Command, name string) error {
	err := fault.Usage.Errorf("`%s` has no command %q", group.CommandPath(), name)
	group.SuggestionsMinimumDistance = 2
	if near := group.SuggestionsFor(name); len(near) > 0 {
		return err.Hint("did you mean `%s %s`?", group.CommandPath(), slices.Min(near))
	}
	return err
}

func walk(cmd *cobra.Command, visit func(*cobra.Command)) {
	visit(cmd)
	for _, child := range cmd.Commands() {
		walk(child, visit)
	}
}

// usageError gives a kind and a hint to an error from before the command began.
func usageError(cmd *cobra.Command, err error) error {
	err = rewordFlagError(err)
	if fault.HintOf(err) != "" {
		return err
	}
	kind := fault.Usage
	if _, known := errors.AsType[*fault.Error](err); known {
		kind = fault.KindOf(err)
	}
	return kind.Errorf("%w", err).Hint("usage: %s; see `%s --help`", usageLine(cmd), cmd.CommandPath())
}

func usageLine(cmd *cobra.Command) string {
	if cmd.HasSubCommands() {
		return cmd.CommandPath() + " COMMAND"
	}
	return cmd.UseLine()
}

func report(w io.Writer, program string, err error) {
	fmt.Fprintf(w, "%s: %s\n", program, text.PrintableLines(err.Error()))
	if hint := fault.HintOf(err); hint != "" {
		fmt.Fprintf(w, "hint: %s\n", text.PrintableLines(hint))
	}
}

// version is set by the Makefile, through the linker.
var version string

// Version is the release that this program was built from.
func Version() string {
	if version != "" {
		return version
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "devel"
}

func versionCommand(program string) *cobra.Command {
	return &cobra.Command{
		Use:     "version",
		Short:   "Print the version",
		Example: "  " + program + " version --json",
		Args:    noArguments,
		RunE: func(cmd *cobra.Command, _ []string) error {
			platform := runtime.GOOS + "/" + runtime.GOARCH
			return Print(cmd, map[string]string{"version": Version(), "go": runtime.Version(), "platform": platform},
				Line("%s %s (%s, %s)", cmd.Root().Name(), Version(), runtime.Version(), platform))
		},
	}
}
