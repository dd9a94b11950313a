package ca_test

import (
	"bytes"
	"testing"

	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/forge"
)

func TestACAPreparedAgainOnTheSameKeyInheritsNoUnknownField(t *testing.T) {
	h := newHub(t)
	ctx, key := t.Context(), forge.Key(t)
	ok(t, h.prepare(company{key: key}.issue(t)))
	doc := rig.Must(h.Store.Document(ctx, "authority"))
	doc.Body = bytes.Replace(doc.Body, []byte(`"stage":"prepared"`), []byte(`"stage":"prepared","later":1`), 1)
	ok(t, h.Store.PutDocument(ctx, "authority", doc))
	kept := func() bool {
		return bytes.Contains(rig.Must(h.Store.Document(ctx, "authority")).Body, []byte(`"later"`))
	}
	if h.NoteBackup(); !kept() {
		t.Error("a backup dropped the field")
	}
	if ok(t, h.prepare(company{key: key}.issue(t))); kept() {
		t.Error("the field moved to another CA")
	}
}
