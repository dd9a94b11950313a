package server

import (
	"bytes"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"

	"cyphers.example/scout/adapters/enrollapi/wire"
	"cyphers.example/scout/adapters/sqlstore"
	"cyphers.example/scout/app/enrollment"
	"cyphers.example/scout/domain/lineage"
)

func TestAnOutageTellsAStrangerNothingAndCannotFloodTheLog(t *testing.T) {
	store, err := sqlstore.Open(t.Context(), filepath.Join(t.TempDir(), "private.db"))
	if err != nil {
		t.Fatal(err)
	}
	if err := store.Close(); err != nil {
		t.Fatal(err)
	}
	var log bytes.Buffer
	defer slog.SetDefault(slog.Default())
	slog.SetDefault(slog.New(slog.NewTextHandler(&log, nil)))

	handler := routes(&enrollment.Service{Store: store})
	body := `{"csr_pem": "x", "enrollment_token": "` + string(new(lineage.TokenRecord).Mint()) + `"}`
	synctest.Test(t, func(t *testing.T) { // so that no time passes
		for range 50 {
			reply := httptest.NewRecorder()
			handler.ServeHTTP(reply, httptest.NewRequestWithContext(t.Context(), http.MethodPost, "https://hub"+wire.EnrollPath, strings.NewReader(body)))
			if reply.Code != http.StatusServiceUnavailable || reply.Header().Get("Retry-After") == "" || strings.Contains(reply.Body.String(), "private.db") {
				t.Fatalf("%d %s", reply.Code, reply.Body)
			}
		}
	})
	if lines := strings.Count(log.String(), "private.db"); lines != 1 {
		t.Errorf("the log names the cause %d times", lines)
	}
}
