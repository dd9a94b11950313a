package setupweb

import (
	"context"
	"crypto/sha256"
	"errors"
	"log/slog"
	"net/http"
	"time"

	"cyphers.example/scout/adapters/internal/localweb"
	"cyphers.example/scout/app/setup"
	"cyphers.example/scout/domain/pki"
)

// A submission is answered with a redirect, and each page is the answer to a GET. So Reload and Back never send the
// form again, and always show how things stand.

// lateQuery marks the result's address for a submission that came after another had set the Hub up.
const lateQuery = "late"

// deployment is what setup ended with.
type deployment struct {
	setup.Outcome
	// by is the digest of the submission that made it. It is zero if another Hub on the database came first.
	by [sha256.Size]byte
}

func (s *Session) route(w http.ResponseWriter, r *http.Request) {
	const usePrinted = "Open the whole address that scout-hub printed when it last started."
	switch foreign := localweb.Foreign(r); {
	case foreign != "":
		refuse(w, http.StatusForbidden, foreign, "Nothing was changed. "+usePrinted)
	case !localweb.Matches(r.URL.Query().Get("code"), s.code):
		refuse(w, http.StatusForbidden, "The setup code is missing or wrong", usePrinted+" Each start has a new code.")
	case r.URL.Path != "/":
		refuse(w, http.StatusNotFound, "There is no such page", usePrinted)
	case r.Method == http.MethodGet, r.Method == http.MethodHead:
		s.show(w, r)
	case r.Method == http.MethodPost:
		s.submit(w, r)
	default:
		w.Header().Set("Allow", "GET, HEAD, POST")
		refuse(w, http.StatusMethodNotAllowed, "This page is only read and submitted", usePrinted)
	}
}

func (s *Session) show(w http.ResponseWriter, r *http.Request) {
	made, form := s.current()
	if made != nil {
		s.showResult(w, made, r.URL.Query().Has(lateQuery))
		return
	}
	render(w, form.status, "form", form)
}

// current returns the deployment, or the form while there is none. Neither changes once it is returned.
func (s *Session) current() (*deployment, *form) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.made != nil || s.last != nil {
		return s.made, s.last
	}
	// To mend a port may take a restart, so say so before anything is typed.
	form := s.blankForm()
	form.checkPorts(s.page)
	form.Hosts.Focus = !form.Failed()
	return nil, form
}

func (s *Session) submit(w http.ResponseWriter, r *http.Request) {
	sent, err := readSubmission(w, r, s.blankForm().names())
	if err != nil {
		refuse(w, http.StatusBadRequest, "The form did not arrive whole", "Nothing was changed. Go back and submit it again, with no file over "+maxFieldText+".")
		return
	}
	// A browser that leaves does not cut the setup short.
	made, next := s.try(context.WithoutCancel(r.Context()), sent), s.address()
	if made != nil {
		// A double click sends the same form twice, and the browser shows only the second reply.
		late := made.by != sent.digest()
		if <-s.settled; s.startErr != nil || s.page.ResultTime == 0 {
			s.showResult(w, made, late) // the port is closing, so a redirect would find nobody
			return
		}
		if late {
			next += "&" + lateQuery
		}
	}
	look.SetHeaders(w)
	http.Redirect(w, r, next, http.StatusSeeOther)
}

// try sets the Hub up unless that is done, and returns the deployment. After a refusal it returns nil, and keeps the
// form for the next try.
func (s *Session) try(ctx context.Context, sent submission) *deployment {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.made != nil || s.ended {
		return s.made
	}
	if sent.text(startOverName) != "" {
		s.last = nil
		return nil
	}
	form := s.blankForm()
	form.fill(sent, s.last)
	choice := form.check(ctx, s.page)
	if s.last = form; form.Failed() {
		return nil
	}
	outcome, err := s.page.Found(ctx, choice)
	if exists, ok := errors.AsType[setup.Exists](err); ok {
		s.made = &deployment{Outcome: setup.Outcome{Pins: exists.Pins}}
	} else if err == nil {
		s.made = &deployment{Outcome: outcome, by: sent.digest()}
	} else {
		form.showError(err)
		return nil
	}
	if missing := pki.MissingIssuer(outcome.Chain, time.Now()); missing != "" && form.Upload {
		slog.Warn("the uploaded chain leads to no root", "missing", missing)
	}
	s.last = nil // it holds the secrets
	close(s.done)
	return s.made
}

// showResult waits until the Hub has started or has failed to, so that what it says is true.
func (s *Session) showResult(w http.ResponseWriter, made *deployment, late bool) {
	<-s.settled
	page := result{
		Outcome: made.Outcome, Steps: s.page.Steps(made.Outcome), Warnings: chainWarnings(made.Chain, time.Now()),
		Late: late, StartProblem: localweb.ProblemOf(s.startErr), UsersFromConfig: s.page.HasUsers,
		MinutesLeft: int(time.Until(s.closesAt).Round(time.Minute).Minutes()),
	}
	render(w, page.status(), "result", page)
}
