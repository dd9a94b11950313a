package succession

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"cyphers.example/scout/adapters/sqlstore"
	"cyphers.example/scout/app/cluster"
	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
)

// eachObject visits every JSON object in a document, with a name that says which one it is.
func eachObject(value any, path string, visit func(path string, object map[string]any)) {
	switch value := value.(type) {
	case map[string]any:
		for name, field := range value {
			eachObject(field, path+"/"+name, visit)
		}
		if path != "users/users" { // its keys are users, not fields
			visit(path, value)
		}
	case []any:
		for _, entry := range value {
			if object, ok := entry.(map[string]any); ok {
				eachObject(object, fmt.Sprint(path, "/", cmp.Or(object["key"], object["resource"])), visit)
			}
		}
	}
}

func TestEveryWriteKeepsTheFieldsOfALaterRelease(t *testing.T) {
	t.Parallel()
	ctx, hub := t.Context(), programs.NewHub(t).Init().Serve()
	apply := func(segments ...string) {
		var rules []string
		for _, segment := range segments {
			rules = append(rules, `{"resource":"spiffe://scout.internal/agent/`+segment+`/*","accept":["spiffe://scout.internal/hub"],"revocation_check":"required"}`)
		}
		hub.Do("policy", "apply", tempFile(t, `{"rules":[`+strings.Join(rules, ",")+`]}`)).OK()
	}
	password := tempFile(t, "a password that is long enough")
	apply("gone", "web", "default")
	hub.Do("settings", "set", "token_ttl", "2h").OK()
	hub.Do("user", "add", "alice", "--role", "admin", "--new-password-file", password).OK()
	hub.Do("user", "add", "gone", "--new-password-file", password).OK()
	hub.Stop().OK()

	store := rig.Must(sqlstore.Open(ctx, filepath.Join(hub.Dir, "hub.db")))
	defer store.Close()
	load := func(name ports.DocumentName) (body any, version int64) {
		doc := rig.Must(store.Document(ctx, name))
		rig.Check(json.Unmarshal(doc.Body, &body))
		return body, doc.Version
	}
	marked, versions := map[string]bool{}, map[ports.DocumentName]int64{}
	for _, name := range []ports.DocumentName{"authority", "policy", "crl", "settings", "users"} {
		body, version := load(name)
		eachObject(body, string(name), func(path string, object map[string]any) { object["later"], marked[path] = path, true })
		rig.Check(store.PutDocument(ctx, name, ports.Document{Version: version, Body: rig.Must(json.Marshal(body))}))
		versions[name] = version + 1
	}

	backUp(hub) // without a running Hub
	hub.Serve()
	switchCA(hub)
	switchTo(hub, "signer")
	hub.Do("ca", "retire").OK()
	apply("new", "default", "web")
	hub.Do("settings", "set", "token_ttl", "3h").OK()
	hub.Do("user", "passwd", "alice", "--new-password-file", password).OK()
	hub.Do("user", "remove", "gone").OK()

	for name, before := range versions {
		body, version := load(name)
		if version == before {
			t.Errorf("nothing wrote the %s document", name)
		}
		eachObject(body, string(name), func(path string, object map[string]any) {
			if later, has := object["later"]; has != marked[path] || has && later != path {
				t.Errorf("%q has the field %v", path, later)
			}
			delete(marked, path)
		})
	}
	want := []string{"policy/rules/spiffe://scout.internal/agent/gone/*", "users/users/gone"}
	if removed := slices.Sorted(maps.Keys(marked)); !slices.Equal(removed, want) {
		t.Errorf("removed %q, want %q", removed, want)
	}
}

func TestStatusShowsEachHubsFeatureLevel(t *testing.T) {
	t.Parallel()
	hub := programs.NewHub(t).Init().Serve()
	type status struct {
		Hubs []struct {
			Level int `json:"feature_level"`
		}
	}
	if hubs := programs.JSON[status](hub.Do("ca", "status", "--json")).Hubs; len(hubs) != 1 || hubs[0].Level != int(cluster.Level) {
		t.Errorf("the Hubs are %v", hubs)
	}
	row := regexp.MustCompile(fmt.Sprintf(`FEATURE LEVEL.*\n.*  %d  +[0-9a-f]{32}`, cluster.Level))
	if text := hub.Do("ca", "status").OK().Stdout; !row.MatchString(text) {
		t.Errorf("ca status prints:\n%s", text)
	}
}
