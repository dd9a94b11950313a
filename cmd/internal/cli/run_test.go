package cli

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/spf13/cobra"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/span"
)

type user struct{ Name, Role string }

// sample is a small program, with what its commands were given.
type sample struct {
	name, database, token string
	uses                  int
	builtin, yes          bool
	ttl                   span.Span
	hosts                 []string
	labels                map[string]string
	users                 []user

	secret        Secret
	stdin         io.Reader
	defaultConfig string
	action        func(*cobra.Command) error // what `serve` does in place of reading the token
}

type outcome struct {
	code     int
	out, err string
}

func (s *sample) tree() *cobra.Command {
	serve := &cobra.Command{Use: "serve", RunE: func(cmd *cobra.Command, _ []string) (err error) {
		if s.action != nil {
			return s.action(cmd)
		}
		s.token, err = s.secret.Read(cmd)
		return err
	}}
	flags := serve.Flags()
	s.ttl, s.hosts = span.Span(time.Hour), []string{"default"}
	flags.StringVar(&s.name, "name", "default", "")
	flags.IntVar(&s.uses, "uses", 1, "")
	flags.BoolVar(&s.builtin, "builtin-user", true, "")
	flags.BoolVar(&s.yes, "yes", false, "")
	flags.Var(Text(&s.ttl), "ttl", "")
	flags.Var(List(&s.hosts, func(host string) (string, error) { return host, nil }), "host", "")
	flags.Var(Pairs(&s.labels), "label", "")
	flags.Var(Value(&s.database, func(url string) (string, error) {
		return "", fault.Usage.Errorf("%q is no URL", url).Hint("write postgres://")
	}), "database", "")
	Conceal(flags, "database")
	s.secret = SecretFlags(flags, "token", "the token")

	show := &cobra.Command{Use: "show AGENT", Args: cobra.ExactArgs(1), RunE: func(*cobra.Command, []string) error { return nil }}
	show.Flags().StringVar(&s.name, "name", "default", "")
	show.Flags().String("segment", "", "")
	PerInvocation(show.Flags(), "name")
	_ = show.MarkFlagRequired("segment")

	root, agent := &cobra.Command{Use: "scout-hub"}, &cobra.Command{Use: "agent"}
	agent.AddCommand(show)
	root.AddCommand(serve, agent)
	return root
}

func (s *sample) run(t *testing.T, line string) outcome {
	defer slog.SetDefault(slog.Default())
	var out, errs strings.Builder
	root := s.tree()
	root.SetIn(s.stdin)
	root.SetOut(&out)
	root.SetErr(&errs)
	code := Run(t.Context(), root, strings.Fields(line), DefaultConfig(s.defaultConfig), Section("users", &s.users))
	return outcome{code, out.String(), errs.String()}
}

func (o outcome) want(t *testing.T, code fault.Kind, words ...string) {
	t.Helper()
	for _, word := range append(words, "") {
		if o.code != int(code) || !strings.Contains(o.out+o.err, word) || strings.Contains(o.out+o.err, "hunter2") {
			t.Fatalf("got exit %d:\n%s%s\nwant exit %d, %q and no secret", o.code, o.out, o.err, code, word)
		}
	}
}

func saved(t *testing.T, content string) string {
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestAnErrorIsPrintedWithItsHintAndSetsTheExitCode(t *testing.T) {
	for err, want := range map[error]outcome{
		errors.New("oops"): {code: 1, err: "scout-hub: oops\n"},
		fault.Trust.Errorf("not\x1b[2J yours\n  pinned: a").Hint("compare\r"): {code: 5, err: "scout-hub: not\\x1b[2J yours\n  pinned: a\nhint: compare\\r\n"},
	} {
		s := sample{action: func(*cobra.Command) error { return err }}
		if got := s.run(t, "serve"); got != want {
			t.Errorf("got %+v, want %+v", got, want)
		}
	}
}

func TestAWrongCommandLineIsAUsageErrorWithAHint(t *testing.T) {
	for line, words := range map[string]string{
		"serv":                          "did you mean `scout-hub serve`?",
		"agent shwo --segment a":        "did you mean `scout-hub agent show`?",
		"agent frobnicate":              `no command "frobnicate"`,
		"completion cmd.exe":            "no command",
		"--tokn=hunter2":                "unknown flag: --tokn",
		"agent show":                    "scout-hub agent show AGENT",
		"agent show a":                  `"segment" not set`,
		"serve hunter2":                 "takes only flags",
		"serve --tokn=hunter2":          "unknown flag: --tokn",
		"serve -token=hunter2":          "two dashes",
		"serve ---token=hunter2":        "--name=value",
		"serve --ttl":                   "needs an argument",
		"serve --ttl soon":              "--ttl: \"soon\" is not a length of time\nhint: write a number",
		"serve --uses many":             `--uses: "many" is not a valid int`,
		"serve --label a":               "write key=value",
		"serve --label a=1 --label a=2": "two values",
		"serve --log-level loud":        "debug, info, warn, error",
		"serve --database hunter2":      "--database: the value is not valid\nhint: write postgres://",
	} {
		t.Run(line, func(t *testing.T) { new(sample).run(t, line).want(t, fault.Usage, words, "\nhint: ") })
	}
}

func TestHelpVersionAndCompletionNeedNoWorkingConfig(t *testing.T) {
	broken := saved(t, "nonsense")
	for line, words := range map[string]string{
		"": "About this program", "agent": "show", "serve --help": "(default 1h)", "help serve": "--token-file",
		"--version": Version(), "version --json": `"version": "` + Version(), "completion bash": "__start_scout-hub", "__complete se": "serve",
	} {
		t.Run(line, func(t *testing.T) { (&sample{defaultConfig: broken}).run(t, line).want(t, 0, words) })
	}
}

func TestLogsTakeTheChosenFormatAndLevel(t *testing.T) {
	s := sample{action: func(*cobra.Command) error { slog.Debug("detail"); slog.Info("news"); return nil }}
	if got := s.run(t, "serve"); !strings.Contains(got.err, "msg=news") || strings.Contains(got.err, "detail") {
		t.Errorf("got %q", got.err)
	}
	t.Setenv("SCOUT_HUB_LOG_LEVEL", "DEBUG")
	s.run(t, "serve --log-format json").want(t, 0, `"msg":"detail"`)
}

func TestSIGTERMEndsTheCommandsContext(t *testing.T) {
	defer func(args []string) { os.Args = args }(os.Args)
	os.Args = []string{"scout-hub", "serve"}
	s := sample{action: func(cmd *cobra.Command) error {
		if err := syscall.Kill(os.Getpid(), syscall.SIGTERM); err != nil {
			return fmt.Errorf("signalling: %w", err)
		}
		<-cmd.Context().Done()
		return nil
	}}
	if code := Main(s.tree()); code != 0 {
		t.Errorf("exit %d", code)
	}
}
