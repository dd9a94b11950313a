package client

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"iter"
	"net/http"
	"time"

	"cyphers.example/scout/adapters/adminapi/wire"
	"cyphers.example/scout/adapters/internal/dial"
	"cyphers.example/scout/adapters/internal/problem"
	"cyphers.example/scout/domain/fault"
)

const maxReply = 64 << 20

// Call makes a request that is answered with one value.
func Call[In, Out any](ctx context.Context, c *Client, route wire.Call[In, Out], in In) (out Out, err error) {
	resp, err := send(ctx, c, wire.Endpoint(route), in)
	if err != nil {
		return out, err
	}
	defer resp.Body.Close()
	return problem.DecodeReply[Out](resp, maxReply, problem.Lenient)
}

// Stream yields a reply's items as they come. An error is the last thing that it yields.
func Stream[In, Item any](ctx context.Context, c *Client, route wire.Stream[In, Item], in In) iter.Seq2[Item, error] {
	return stream(ctx, c, route, in, 0)
}

// Follow is Stream for a reply with no end. It fails if the Hub sends nothing, not even an empty line, for some time.
func Follow[In, Item any](ctx context.Context, c *Client, route wire.Stream[In, Item], in In) iter.Seq2[Item, error] {
	return stream(ctx, c, route, in, 3*wire.FollowKeepAlive)
}

func stream[In, Item any](ctx context.Context, c *Client, route wire.Stream[In, Item], in In, patience time.Duration) iter.Seq2[Item, error] {
	return func(yield func(Item, error) bool) {
		var none Item
		ctx, cancel := context.WithCancelCause(ctx)
		defer cancel(nil)
		resp, err := send(ctx, c, wire.Endpoint(route), in)
		if err != nil {
			yield(none, err)
			return
		}
		defer resp.Body.Close()
		body := io.Reader(resp.Body)
		if patience > 0 {
			body = impatientBody{body, patience, func() { cancel(errSilent) }}
		}
		for lines := json.NewDecoder(checkedBody{body}); ; {
			var item Item
			err := lines.Decode(&item)
			if _, known := errors.AsType[*fault.Error](err); known {
				yield(none, err)
			} else if err != nil && !errors.Is(err, io.EOF) {
				yield(none, fault.Protocol.Errorf("the reply is malformed: %w", err).Hint("check that the URL leads to a Hub"))
			}
			if err != nil || !yield(item, nil) {
				return
			}
		}
	}
}

// Collect is Stream for a reply that is wanted whole. The list is never nil.
func Collect[In, Item any](ctx context.Context, c *Client, route wire.Stream[In, Item], in In) ([]Item, error) {
	items := []Item{}
	for item, err := range Stream(ctx, c, route, in) {
		if err != nil {
			return nil, err
		}
		items = append(items, item)
	}
	return items, nil
}

// Download copies a reply's bytes. After an error, the copy is incomplete.
func Download[In any](ctx context.Context, c *Client, route wire.Download[In], in In, to io.Writer) error {
	resp, err := send(ctx, c, wire.Endpoint(route), in)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	_, err = io.Copy(to, checkedBody{resp.Body})
	return err
}

// send returns a reply whose status is 2xx.
func send[In any](ctx context.Context, c *Client, to wire.Endpoint, in In) (resp *http.Response, err error) {
	target := c.base
	target.Path = to.Path
	var body []byte
	if to.Method == http.MethodGet {
		target.RawQuery, err = wire.EncodeQuery(in)
	} else {
		body, err = json.Marshal(in)
	}
	if err != nil {
		return nil, err
	}
	req, err := http.NewRequestWithContext(ctx, to.Method, target.String(), bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	if c.session != "" {
		req.Header.Set("Authorization", "Bearer "+string(c.session))
	} else if c.user != "" {
		req.SetBasicAuth(c.user, c.password)
	}
	if body != nil {
		req.Header.Set("Content-Type", "application/json")
	}
	if resp, err = c.http.Do(req); err != nil {
		return nil, dial.Classify(c.base.Host, err)
	}
	if err := problem.Read(resp); err != nil {
		resp.Body.Close()
		return nil, err
	}
	return resp, nil
}

// checkedBody reports a reply that was cut off as a fault.
type checkedBody struct{ body io.Reader }

func (w checkedBody) Read(p []byte) (int, error) {
	n, err := w.body.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		return n, fault.Unreachable.Errorf("the reply was cut off before its end: %w", err).
			Hint("try again; if the Hub failed midway, its log has the cause")
	}
	return n, err
}

var errSilent = errors.New("the Hub has gone silent")

// impatientBody gives up on a read that takes too long. The time between reads is the caller's, and does not count.
type impatientBody struct {
	body     io.Reader
	patience time.Duration
	giveUp   func()
}

func (b impatientBody) Read(p []byte) (int, error) {
	defer time.AfterFunc(b.patience, b.giveUp).Stop()
	return b.body.Read(p)
}
