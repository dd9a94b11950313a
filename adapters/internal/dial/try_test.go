package dial

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"cyphers.example/scout/adapters/internal/problem"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/records"
)

var (
	testPlan = Plan{Overlap: 3 * time.Second, Attempts: 8, Within: 30 * time.Second}

	errHangs       = errors.New("never answers")
	errUnavailable = fault.Unreachable.Errorf("no database").Code(fault.Unavailable).RetryAfter(usualRetryAfter)
	errAhead       = fault.Trust.Errorf("not valid yet").Code(fault.NotCurrent)
	errWrongPin    = fault.Trust.Errorf("wrong pin")
	errClosed      = Classify("hub", connectError{&net.OpError{Op: "dial", Err: errors.New("refused")}})
	errShed        = fault.Unreachable.Errorf("shed").Code(fault.Busy)
	errOverloaded  = errUnavailable.RetryAfter(2 * time.Second)
	errThrottled   = fault.Unreachable.Errorf("too many").Code(fault.Throttled)
	errSpent       = fault.Denied.Errorf("spent").Code(fault.TokenSpent)
	errExpired     = fault.Denied.Errorf("expired").Code(fault.TokenExpired)
	errNoKey       = fault.KeyStore.Errorf("cannot sign")
)

func TestWhichFailuresLeadToAnotherAttempt(t *testing.T) {
	for name, c := range map[string]struct {
		addresses int
		results   []error // of each attempt in turn; the last one repeats
		want      error
		attempts  int32
		within    time.Duration
	}{
		"two frozen Hubs":                  {3, []error{errHangs, errHangs, nil}, nil, 3, 7 * time.Second},
		"no database and a wrong clock":    {3, []error{errUnavailable, errAhead, nil}, nil, 3, 0},
		"expired by one Hub's clock":       {3, []error{errExpired, errShed, nil}, nil, 3, 0},
		"sick Hubs behind a balancer":      {1, []error{errUnavailable, errAhead, errUnavailable, nil}, nil, 4, time.Second},
		"frozen Hubs behind a balancer":    {1, []error{errHangs, errHangs, nil}, nil, 3, 20 * time.Second},
		"frozen and then quick to refuse":  {1, []error{errHangs, errUnavailable, errAhead, nil}, nil, 4, 11 * time.Second},
		"an outage":                        {1, []error{errUnavailable}, errUnavailable, 8, 4 * time.Second},
		"only frozen Hubs":                 {1, []error{errHangs}, context.DeadlineExceeded, 4, time.Minute},
		"a wrong pin":                      {1, []error{errWrongPin}, errWrongPin, 1, 0},
		"a closed port":                    {1, []error{errClosed}, errClosed, 1, 0},
		"busy Hubs":                        {3, []error{errShed, errOverloaded, errThrottled}, errOverloaded, 3, 0},
		"a verdict":                        {3, []error{errClosed, errSpent}, errSpent, 2, 0},
		"a verdict beside a frozen Hub":    {3, []error{errHangs, errSpent}, errSpent, 2, 4 * time.Second},
		"a key that cannot sign":           {3, []error{errNoKey}, errNoKey, 1, 0},
		"a wrong pin between closed ports": {3, []error{errClosed, errWrongPin, errClosed}, errWrongPin, 3, 0},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := newSearch("127.0.0.1:1", testPlan)
				s.fresh, s.resolved = []Route{{addr: "a"}, {addr: "b"}, {addr: "c"}}[:c.addresses], true
				var attempts atomic.Int32
				got := try(t.Context(), s, func(ctx context.Context, a *Attempt) (any, error) {
					err := c.results[min(int(attempts.Add(1)), len(c.results))-1]
					if errors.Is(err, errHangs) {
						ctx, stop := a.Watch(ctx, StallTimeout, StallTimeout)
						defer stop()
						<-ctx.Done()
						err = Classify("hub", context.Cause(ctx))
					}
					return err == nil, err
				})
				if took := time.Since(s.began); !errors.Is(got.err, c.want) || attempts.Load() != c.attempts || took > c.within {
					t.Errorf("got %v after %d attempts and %s", got.err, attempts.Load(), took)
				}
			})
		})
	}
}

func TestRequestsSpreadOverTheAddressesAndStayWithOne(t *testing.T) {
	ips := []string{"127.0.0.21", "127.0.0.22", "127.0.0.23"}
	_, port, _ := net.SplitHostPort(rig.FreeAddr(t))
	for _, ip := range ips {
		server := &httptest.Server{Listener: rig.Must(net.Listen("tcp", ip+":"+port)), Config: &http.Server{
			Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				_, _ = io.WriteString(w, ip+string(rig.Must(io.ReadAll(r.Body))))
			}),
		}}
		server.Start()
		defer server.Close()
	}
	url, used := "http://"+records.New(t, ips...).Host+":"+port, map[string]bool{}
	for range 60 {
		client := &HTTP{Plan: testPlan, Explain: func(err error) error { return Classify("hub", err) }}
		ask := func() string {
			request := rig.Must(http.NewRequest(http.MethodPost, url, strings.NewReader("!")))
			return string(rig.Must(Fetch(client, request, func(r *http.Response) ([]byte, error) { return problem.ReadReply(r, 100) })))
		}
		first := ask()
		if second := ask(); second != first || !strings.HasSuffix(second, "!") {
			t.Fatalf("%s answered, and then %s", first, second)
		}
		client.Close()
		used[first] = true
	}
	if len(used) != len(ips) {
		t.Errorf("only %v answered", used)
	}
}

func TestTimeLimitsFollowProgress(t *testing.T) {
	for name, c := range map[string]struct{ perSecond, seconds, endsAfter, endsBy int }{
		"silence":                 {0, 0, 29, 31},
		"32 kbit/s, then a stall": {4000, 600, 628, 632},
		"a burst buys no more":    {1 << 20, 1, 29, 33},
		"a drip":                  {100, 600, 30, 40},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var meter Meter
				began := time.Now()
				ctx, stop := meter.Watch(t.Context(), StallTimeout, StallTimeout)
				defer stop()
				for i := 0; i < c.seconds && ctx.Err() == nil; i++ {
					meter.received.Add(int64(c.perSecond))
					time.Sleep(time.Second)
				}
				<-ctx.Done()
				if took := int(time.Since(began).Seconds()); took < c.endsAfter || took > c.endsBy {
					t.Errorf("it ended after %d s", took)
				}
			})
		})
	}
}
