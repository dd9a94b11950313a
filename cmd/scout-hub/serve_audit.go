package main

import (
	"context"
	"log/slog"
	"time"

	"cyphers.example/scout/app/periodic"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/fault"
)

const (
	// firstLoggedEvents is how far back a Hub goes that has never logged any.
	firstLoggedEvents = 1000
	// A crash repeats at most this time's worth of events.
	loggedSaveInterval = 5 * time.Second
)

// logEvents copies the deployment's audit log to this Hub's own, from where it last stopped.
func (h *hub) logEvents(ctx context.Context) {
	if !h.options.auditLog {
		return
	}
	saved, err := h.storage.dir.LoggedEvent()
	if err != nil {
		slog.Warn("cannot tell which audit events were logged", "error", err)
	}
	logged, savedAt := saved, time.Now()
	save := func() {
		if savedAt = time.Now(); logged != saved && h.storage.dir.SetLoggedEvent(logged) == nil {
			saved = logged
		}
	}
	defer save()
	periodic.Every(ctx, time.Second, func() { // an outage of the database has its own warning
		var filter audit.Filter
		if logged == 0 {
			filter.Limit = firstLoggedEvents
		}
		err := h.AuditLog.Follow(ctx, filter, logged, func(event audit.Event) error {
			logged = event.ID
			return logEvent(ctx, event)
		}, func(audit.ID) error {
			if time.Since(savedAt) > loggedSaveInterval {
				save()
			}
			return nil
		})
		if fault.CodeOf(err) == fault.Conflict {
			slog.Warn("logging the newest audit events again", "error", err)
			logged = 0
		}
	})
}

// logEvent goes past the logger, so that no --log-level drops an event.
func logEvent(ctx context.Context, event audit.Event) error {
	record := slog.NewRecord(time.Now(), slog.LevelInfo, "audit", 0)
	record.Add("id", event.ID, "at", event.At, "action", event.Action, "actor", event.Actor)
	if event.ActorName != "" {
		record.Add("actor_name", event.ActorName)
	}
	if event.Addr.IsValid() {
		record.Add("address", event.Addr)
	}
	if event.Agent != "" {
		record.Add("agent_id", event.Agent)
	}
	if event.FirstID != 0 {
		record.Add("first_id", event.FirstID)
	}
	record.Add("detail", event.Detail, "count", event.Count)
	return slog.Default().Handler().Handle(ctx, record)
}
