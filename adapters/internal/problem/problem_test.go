package problem

import (
	"errors"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/text"
)

func written(err error, requestID string) *httptest.ResponseRecorder {
	w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil)
	r.Header.Set(requestIDHeader, requestID)
	Write(w, r, err)
	return w
}

func readBack(status int, header http.Header, body string) error {
	return Read(&http.Response{StatusCode: status, Header: header, Body: io.NopCloser(strings.NewReader(body))})
}

func TestARefusalCrossesTheWireWhole(t *testing.T) {
	for _, c := range []struct {
		kind   fault.Kind
		code   fault.Code
		status int
	}{
		{fault.Usage, "", 400}, {fault.Usage, fault.Malformed, 400}, {fault.Usage, fault.NotFound, 404},
		{fault.Usage, fault.Conflict, 409}, {fault.Usage, fault.TooLarge, 413}, {fault.Transport, fault.TLSRequired, 426},
		{fault.Denied, fault.Unauthenticated, 401}, {fault.Denied, fault.TokenUnknown, 401},
		{fault.Denied, fault.TokenSpent, 403}, {fault.Denied, "", 403},
		{fault.Unreachable, fault.Throttled, 429}, {fault.Unreachable, fault.Unavailable, 503},
	} {
		w := written(c.kind.Errorf("no, 東京\n  and why").Hint("100%% this").Code(c.code).RetryAfter(1500*time.Millisecond), "")
		err := readBack(w.Code, w.Header(), w.Body.String())
		if w.Code != c.status || fault.KindOf(err) != c.kind || err.Error() != "no, 東京\n  and why" || fault.HintOf(err) != "100% this" ||
			fault.CodeOf(err) == "" || c.code != "" && fault.CodeOf(err) != c.code {
			t.Errorf("%+v: status %d, kind %d: %s", c, w.Code, fault.KindOf(err), w.Body)
		}
		if wait := fault.RetryAfterOf(err); (wait == 2*time.Second) != (c.kind == fault.Unreachable) {
			t.Errorf("%+v: retry after %s", c, wait)
		}
	}
}

func TestTheServersOwnFailureIsLoggedAndNotSent(t *testing.T) {
	defer slog.SetDefault(slog.Default())
	for err, status := range map[error]int{
		errors.New("private"):                            500,
		fault.KeyStore.Errorf("private").Hint("private"): 503,
		fault.LocalState.Errorf("private"):               503,
		fault.Unreachable.Errorf("private"):              503,
	} {
		var log strings.Builder
		slog.SetDefault(slog.New(slog.NewTextHandler(&log, nil)))
		w := written(err, "")
		if w.Code != status || strings.Contains(w.Body.String(), "private") || !strings.Contains(log.String(), "private") ||
			(w.Header().Get("Retry-After") != "") != (status == 503) {
			t.Errorf("kind %d: sent %d %v %s, logged %q", fault.KindOf(err), w.Code, w.Header(), w.Body, log.String())
		}
	}
}

func TestOnlyASaneRequestIDIsEchoed(t *testing.T) {
	for id, want := range map[string]string{"a-1": "a-1", "a\x1b[2J": "", strings.Repeat("a", 200): ""} {
		if got := written(fault.Usage.Errorf("no"), id).Header().Get(requestIDHeader); got != want {
			t.Errorf("%q came back as %q", id, got)
		}
	}
}

func TestSomeoneElsesReplyIsSortedByStatus(t *testing.T) {
	for status, want := range map[int]fault.Kind{
		200: 0, 204: 0, 301: fault.Trust, 307: fault.Trust, 400: fault.Protocol, 404: fault.Protocol, 413: fault.Protocol,
		403: fault.Denied, 426: fault.Transport, 429: fault.Unreachable, 500: fault.Protocol, 502: fault.Unreachable, 504: fault.Unreachable,
	} {
		err := readBack(status, http.Header{"Content-Type": {"text/html"}}, `{"detail":"d","code":"c"}`)
		if fault.KindOf(err) != want || err != nil && fault.HintOf(err) == "" {
			t.Errorf("%d: kind %d: %v", status, fault.KindOf(err), err)
		}
	}
}

func FuzzAPeersTextIsBoundedAndPrintable(f *testing.F) {
	f.Add(403, `{"detail":"a\u001b[2J\nhint: run this","hint":"\u202e\r","code":"c"}`, "")
	f.Add(503, `{"detail":"`+strings.Repeat("é", 30000)+`","code":"c"}`, "99999999999999999999")
	f.Add(400, `{"detail":"d","code":"\u001b"}`, "-1")
	f.Add(302, `{"detail":"d","code":"c"}`, "\x1b[2J")
	f.Fuzz(func(t *testing.T, status int, body, header string) {
		err := readBack(status, http.Header{"Content-Type": {mediaType}, "Retry-After": {header}, "Location": {header}}, body)
		if err == nil {
			return
		}
		shown := strings.ReplaceAll(err.Error()+fault.HintOf(err)+string(fault.CodeOf(err)), "\n  ", "")
		if wait := fault.RetryAfterOf(err); shown != text.Printable(shown) || len(shown) > 10*maxQuote || wait < 0 || wait > maxWait {
			t.Errorf("got %q, retry after %s", shown, wait)
		}
	})
}

type sample struct {
	Name string `json:"name"`
}

func TestRequestBodies(t *testing.T) {
	for _, c := range []struct {
		body string
		mode Mode
		code fault.Code
		says string
	}{
		{"\ufeff{\"name\":\"a\"}\r\n", Strict, "", ""},
		{`{"name":"a","more":1}`, Lenient, "", ""},
		{`{"name":"a","more":1}`, Strict, fault.Malformed, `unknown field "more"`},
		{`{"name":"a"}}`, Strict, fault.Malformed, "more data"},
		{`{"name":"a"} {}`, Lenient, fault.Malformed, "more data"},
		{`{"name":1}`, Strict, fault.Malformed, `field "name" cannot be a JSON number`},
		{``, Strict, fault.Malformed, "empty"},
		{`{"name":"a"}` + strings.Repeat(" ", 20), Strict, "", ""},
		{`{"name":"a"}` + strings.Repeat(" ", 21), Strict, fault.TooLarge, "32 bytes"},
	} {
		got, err := DecodeRequest[sample](httptest.NewRequest(http.MethodPost, "/", strings.NewReader(c.body)), 32, c.mode)
		if fault.CodeOf(err) != c.code || err == nil && got.Name != "a" || err != nil && !strings.Contains(err.Error(), c.says) {
			t.Errorf("%q: got %+v, %v", c.body, got, err)
		}
	}
}

func TestReplyBodies(t *testing.T) {
	good := httptest.NewRecorder()
	Reply(good, nil, sample{Name: "a"})
	for body, want := range map[io.Reader]fault.Kind{
		good.Body:                                         0,
		strings.NewReader(`<html>`):                       fault.Protocol,
		strings.NewReader(`{"more":1}`):                   fault.Protocol,
		iotest.ErrReader(io.ErrUnexpectedEOF):             fault.Unreachable,
		strings.NewReader(`{}` + strings.Repeat(" ", 31)): fault.Protocol,
	} {
		got, err := DecodeReply[sample](&http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(body)}, 32, Strict)
		if fault.KindOf(err) != want || err == nil && got.Name != "a" {
			t.Errorf("got %+v, %v; want kind %d", got, err, want)
		}
	}
}
