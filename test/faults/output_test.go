package faults

import (
	"bufio"
	"bytes"
	"database/sql"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	_ "modernc.org/sqlite"

	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
)

const listMiB = 100

// measured runs a scout-hub command, and returns its peak resident memory. It samples /proc as the output arrives,
// since the peak that wait reports includes the memory of the test that forked it.
func measured(t *testing.T, hub *programs.Hub, out io.Writer, args ...string) (peakMiB float64) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), filepath.Join(programs.Dir(t), "scout-hub"), append(args, "--data-dir", hub.Dir)...)
	cmd.Env, cmd.Stderr = append([]string{}, hub.Env...), t.Output()
	output := must(cmd.StdoutPipe())(t)
	rig.OK(t, cmd.Start())
	for err := error(nil); err == nil; {
		_, err = io.CopyN(out, output, 32<<10)
		if status, _ := os.ReadFile("/proc/" + strconv.Itoa(cmd.Process.Pid) + "/status"); bytes.Contains(status, []byte("VmHWM:")) {
			peakMiB = numberAfter(t, string(status), "VmHWM:") / 1024
		}
	}
	rig.OK(t, cmd.Wait())
	if peakMiB == 0 {
		t.Fatalf("%s ended before it could be measured", args)
	}
	return peakMiB
}

func TestDeepReportsArePrintedInLinearSpace(t *testing.T) {
	t.Parallel()
	hub := startCapped(t)
	scout := hub.Connect()
	var sent []string
	for i := range size(2, 32) {
		filling := strings.Repeat("0,", 130_000) + "0"
		if i%8 == 1 {
			filling = `"` + strings.Repeat("<", 260_000) + `"`
		}
		sent = append(sent, strings.Repeat("[", 100)+filling+strings.Repeat("]", 100))
		report := scout.Command("report", fmt.Sprintf("kind%02d", i), "--timeout", rig.Timeout.String())
		report.Stdin = sent[i]
		report.Run(t).OK()
	}

	var output bytes.Buffer
	peak, data := measured(t, hub.Hub, &output, "agent", "show", scout.Status().AgentID, "--json"), len(strings.Join(sent, ""))
	t.Logf("%d bytes of reports: agent show --json printed %d bytes in %.0f MiB", data, output.Len(), peak)
	if output.Len() > 4*data+32<<10 || peak > listMiB {
		t.Fatal("that is too much")
	}
	var shown struct {
		Reports []struct{ Body json.RawMessage }
	}
	if rig.OK(t, json.Unmarshal(output.Bytes(), &shown)); len(shown.Reports) != len(sent) {
		t.Fatalf("it shows %d reports of %d", len(shown.Reports), len(sent))
	}
	for i, report := range shown.Reports {
		if strings.Join(strings.Fields(string(report.Body)), "") != sent[i] {
			t.Errorf("report %d changed", i)
		}
	}
}

// multiply adds copies of a table's first row, with some columns set to expressions of the copy's number n.
func multiply(t *testing.T, db *sql.DB, table string, copies int, changed map[string]string) {
	var list string
	rig.OK(t, db.QueryRowContext(t.Context(), `SELECT group_concat(name) FROM pragma_table_info(?) WHERE name != 'seq'`, table).Scan(&list))
	values := strings.Split(list, ",")
	for i, column := range values {
		if expression, ok := changed[column]; ok {
			values[i] = expression
		}
	}
	must(db.ExecContext(t.Context(), fmt.Sprintf(`WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n+1 FROM numbers WHERE n < %d)
		INSERT INTO %s (%s) SELECT %s FROM numbers, (SELECT * FROM %[2]s LIMIT 1)`, copies, table, list, strings.Join(values, ","))))(t)
}

// markCounter counts the lines that hold a mark.
func markCounter(mark string) (io.WriteCloser, <-chan int) {
	reader, writer := io.Pipe()
	total := make(chan int, 1)
	go func() {
		count := 0
		for lines := bufio.NewScanner(reader); lines.Scan(); {
			if bytes.Contains(lines.Bytes(), []byte(mark)) {
				count++
			}
		}
		reader.Close()
		total <- count
	}()
	return writer, total
}

func TestListsStream(t *testing.T) {
	t.Parallel()
	hub := cappedHub{Hub: programs.StartHub(t)}
	hub.Enroll()
	hub.Stop().OK()
	// The short form has few rows but wide ones, so that holding a list whole still takes too much memory.
	events, others, width := size(3000, 500_000), size(3000, 100_000), size(10_000, 60)
	const mark = "a-copy"
	text := fmt.Sprintf(`'%s' || printf('%%.*c', %d, 'x')`, mark, width)
	db := must(sql.Open("sqlite", filepath.Join(hub.Dir, "hub.db")))(t)
	multiply(t, db, "events", events, map[string]string{"detail": text})
	multiply(t, db, "tokens", others, map[string]string{
		"id": `printf('%016x', n)`, "digest": `printf('%064x', n)`, "binding": `json_object('name', ` + text + `)`,
	})
	multiply(t, db, "agents", others, map[string]string{
		"id": `printf('agent-%016x', n)`, "name": `'` + mark + `'`, "location": strings.Replace(text, mark, "", 1), "seen_at": "1", "enrolled_at": "1",
	})
	rig.OK(t, db.Close())
	hub.Serve()

	for _, list := range []struct {
		command string
		rows    int
	}{{"audit --limit 0", events}, {"token list", others}, {"agent list", others}, {"agent prune --unseen 1d --dry-run", others}} {
		for _, command := range []string{list.command, list.command + " --json"} {
			out, count := markCounter(mark)
			peak := measured(t, hub.Hub, out, strings.Fields(command)...)
			out.Close()
			rows, hubPeak := <-count, hub.peakMiB(t)
			t.Logf("%s: %d rows in %.0f MiB, and the Hub's peak is %.0f MiB", command, rows, peak, hubPeak)
			if rows != list.rows || peak > listMiB || hubPeak > listMiB {
				t.Errorf("want %d rows, in at most %d MiB each", list.rows, listMiB)
			}
		}
	}
}
