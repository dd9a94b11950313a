package problem

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/text"
)

// Mode says what a decoder makes of a field that it does not know.
// Data after the JSON value is refused in either mode.
type Mode int

// The modes.
const (
	Strict  Mode = iota // an unknown field is an error
	Lenient             // an unknown field is ignored
)

// TooLarge is the refusal of a request whose body is over the limit.
func TooLarge(limit int64) error {
	return fault.Usage.Errorf("the request is larger than %d bytes", limit).Code(fault.TooLarge).Hint("send less")
}

// DecodeRequest reads a JSON body of at most limit bytes. Its errors are ready for Write.
func DecodeRequest[T any](r *http.Request, limit int64, mode Mode) (T, error) {
	var none T
	body, err := io.ReadAll(io.LimitReader(r.Body, limit+1))
	if int64(len(body)) > limit {
		return none, TooLarge(limit)
	}
	if err != nil {
		return none, fault.Usage.Errorf("the request's body was cut short: %w", err).Code(fault.Malformed)
	}
	value, err := decode[T](text.Decode(body), mode)
	if err != nil {
		return none, fault.Usage.Errorf("the request is malformed: %s", clip(err.Error())).
			Code(fault.Malformed).Hint("%s", fault.HintOf(err))
	}
	return value, nil
}

// ReadReply returns a 2xx reply's body of at most limit bytes, or the error that the
// reply stands for. The caller closes the body.
func ReadReply(resp *http.Response, limit int64) ([]byte, error) {
	if err := Read(resp); err != nil {
		return nil, err
	}
	body, err := io.ReadAll(io.LimitReader(resp.Body, limit+1))
	if int64(len(body)) > limit {
		return nil, fault.Protocol.Errorf("the reply is larger than %d bytes", limit).Hint("check that the URL leads to a Hub")
	}
	if err != nil {
		return nil, fault.Unreachable.Errorf("the reply was cut short: %w", err).Hint("try again")
	}
	return body, nil
}

// DecodeReply is ReadReply for a JSON body.
func DecodeReply[T any](resp *http.Response, limit int64, mode Mode) (T, error) {
	var none T
	body, err := ReadReply(resp, limit)
	if err != nil {
		return none, err
	}
	value, err := decode[T](body, mode)
	if err != nil {
		return none, fault.Protocol.Errorf("the reply is malformed: %s", text.Printable(clip(err.Error()))).
			Hint("check that the URL leads to a Hub, and that the Hub is no older than this program")
	}
	return value, nil
}

func decode[T any](body []byte, mode Mode) (value T, err error) {
	// A Decoder finds more faults and names them better, but it copies the body, which in a reply can be megabytes.
	if mode == Lenient && json.Unmarshal(body, &value) == nil {
		return value, nil
	}
	decoder := json.NewDecoder(bytes.NewReader(body))
	if mode == Strict {
		decoder.DisallowUnknownFields()
	}
	if err := decoder.Decode(&value); err != nil {
		return value, reword(err)
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return value, errors.New("more data follows the JSON value")
	}
	return value, nil
}

// reword describes an error in terms of JSON instead of Go types.
func reword(err error) error {
	if mistyped, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		if mistyped.Field == "" {
			return fmt.Errorf("the body cannot be a JSON %s", mistyped.Value)
		}
		return fmt.Errorf("field %q cannot be a JSON %s", mistyped.Field, mistyped.Value)
	}
	if errors.Is(err, io.EOF) {
		return errors.New("the body is empty")
	}
	if message, ok := strings.CutPrefix(err.Error(), "json: "); ok {
		return errors.New(message)
	}
	return err
}

// Reply answers a request with 200 and value as JSON.
func Reply[T any](w http.ResponseWriter, r *http.Request, value T) {
	var body bytes.Buffer
	encoder := json.NewEncoder(&body)
	encoder.SetEscapeHTML(false) // or a host's report could grow sixfold
	if err := encoder.Encode(value); err != nil {
		Write(w, r, err)
		return
	}
	send(w, http.StatusOK, "application/json", bytes.TrimSuffix(body.Bytes(), []byte("\n")))
}

func send(w http.ResponseWriter, status int, contentType string, body []byte) {
	body = append(body, '\n')
	header := w.Header()
	header.Set("Content-Type", contentType)
	header.Set("Content-Length", strconv.Itoa(len(body)))
	header.Set("Cache-Control", "no-store")
	header.Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(status)
	_, _ = w.Write(body) // a client that left cannot be told
}
