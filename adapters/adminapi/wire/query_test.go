package wire

import (
	"reflect"
	"testing"
	"time"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/span"
)

type everyKind struct {
	EventFilter
	Labels identity.Labels `json:"labels,omitempty"`
	Span   span.Span       `json:"span"`
	All    bool            `json:"all"`
}

func TestAQueryCarriesTextAsText(t *testing.T) {
	in := everyKind{
		EventFilter: EventFilter{Agent: "../東京 a&limit=1#%", Limit: 3, Since: time.Date(2027, 1, 31, 9, 30, 0, 5, time.UTC)},
		Labels:      identity.Labels{"a": "b=c", "empty": ""}, Span: span.Span(span.Day), All: true,
	}
	raw, err := EncodeQuery(in)
	if err != nil {
		t.Fatal(err)
	}
	if out, err := DecodeQuery[everyKind](raw); err != nil || !reflect.DeepEqual(out, in) {
		t.Errorf("%s became %+v, %v", raw, out, err)
	}
	if raw, _ := EncodeQuery(everyKind{}); raw != "" {
		t.Errorf("nothing became %s", raw)
	}
}

func TestAQueryThatWouldBeMisreadIsRefused(t *testing.T) {
	for _, raw := range []string{"agnet=x", "agent=a&agent=b", "limit=many", "all=perhaps", "since=today", "labels=x", "agent=%zz", "agent=a;all=true"} {
		if _, err := DecodeQuery[everyKind](raw); fault.KindOf(err) != fault.Usage {
			t.Errorf("%s: %v", raw, err)
		}
	}
}

func FuzzDecodeQuery(f *testing.F) {
	f.Add("agent=a&labels=k%3Dv&labels=j%3D&span=1h&all=true&limit=-1&since=2027-01-31T09:30:00Z")
	f.Fuzz(func(t *testing.T, raw string) {
		in, err := DecodeQuery[everyKind](raw)
		if err != nil {
			return
		}
		if again, err := EncodeQuery(in); err == nil {
			if out, err := DecodeQuery[everyKind](again); err != nil || out.Agent != in.Agent || !reflect.DeepEqual(out.Labels, in.Labels) {
				t.Errorf("%+v became %+v, %v", in, out, err)
			}
		}
	})
}
