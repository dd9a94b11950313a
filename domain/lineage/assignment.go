package lineage

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
)

// Assignment is what an operator's edits add to an agent's Bound. It is stored apart, because the first release
// rewrites a binding without the fields that it does not know.
type Assignment struct {
	// Version is the time of the last edit, in milliseconds.
	Version int64 `json:"version,omitempty"`
	// Location, if set, replaces the one that the host reports.
	Location string `json:"location,omitempty"`
}

// IsEmpty reports whether the binding fixes nothing.
func (b Binding) IsEmpty() bool { return b.Name == "" && b.Segment == "" && len(b.Labels) == 0 }

// AssignmentsVersion is when the agent's facts were last assigned, in milliseconds. It is 0 if they never were.
func (a Agent) AssignmentsVersion() int64 {
	if a.Assignment.Version == 0 && !a.Bound.IsEmpty() {
		return a.EnrolledAt.UnixMilli()
	}
	return a.Assignment.Version
}

// Edit is what an operator changes about an agent. What is empty stays as it is.
type Edit struct {
	Binding
	Unlabel  []string `json:"unlabel,omitempty"`
	Location string   `json:"location,omitempty"`
}

// Check refuses an edit that fits no agent.
func (e Edit) Check() error {
	if e.IsEmpty() && len(e.Unlabel) == 0 && e.Location == "" {
		return fault.Usage.Errorf("there is nothing to set").Code(fault.Malformed).Hint("give --name, --segment, --label, --unlabel or --location")
	}
	for _, key := range e.Unlabel {
		if _, set := e.Labels[key]; set {
			return fault.Usage.Errorf("the label %.80q is both set and removed", key).Code(fault.Malformed).Hint("give one of --label and --unlabel for it")
		}
		if err := (identity.Labels{key: ""}).Check(); err != nil {
			return err
		}
	}
	return identity.Profile{Name: e.Name, Segment: e.Segment, Location: e.Location, Labels: e.Labels}.Check()
}

func (e Edit) String() string {
	var parts []string
	for _, field := range [][2]string{{"name", e.Name}, {"segment", string(e.Segment)}, {"location", e.Location}} {
		if field[1] != "" {
			parts = append(parts, fmt.Sprintf("%s %q", field[0], field[1]))
		}
	}
	for _, key := range slices.Sorted(maps.Keys(e.Labels)) {
		parts = append(parts, fmt.Sprintf("label %q", key+"="+e.Labels[key]))
	}
	for _, key := range e.Unlabel {
		parts = append(parts, fmt.Sprintf("no label %q", key))
	}
	return cmp.Or(strings.Join(parts, ", "), "nothing")
}

// Assign applies an operator's edit, whose version will be above floor. An edit that changes no value counts too,
// so that no older receipt can undo what the operator spelled out.
func (r *AgentRecord) Assign(edit Edit, floor int64, by audit.Origin, now time.Time) error {
	a := r.Agent
	bound := Binding{Name: cmp.Or(edit.Name, a.Bound.Name), Segment: cmp.Or(edit.Segment, a.Bound.Segment), Labels: identity.Labels{}}
	maps.Copy(bound.Labels, a.Bound.Labels)
	maps.Copy(bound.Labels, edit.Labels)
	reported := maps.Clone(a.Labels)
	for _, key := range edit.Unlabel {
		delete(bound.Labels, key)
		delete(reported, key)
	}
	version := max(a.AssignmentsVersion()+1, floor+1, now.UnixMilli())
	if err := r.setAssigned(bound, reported, Assignment{version, cmp.Or(edit.Location, a.Assignment.Location)}); err != nil {
		return err
	}
	r.audit(by.Did("agent.set", now, "%s", edit))
	return nil
}

// RestoreAssignments replaces all that is assigned with the content of a receipt, which the caller has checked.
func (r *AgentRecord) RestoreAssignments(bound Binding, assignment Assignment, from audit.Origin, now time.Time) error {
	reported := maps.Clone(r.Agent.Labels)
	for key := range r.Agent.Bound.Labels {
		delete(reported, key)
	}
	if err := r.setAssigned(bound, reported, assignment); err != nil {
		return err
	}
	r.audit(from.Did("agent.receipt", now, "restored %s, as assigned at %s", Edit{Binding: bound, Location: assignment.Location},
		time.UnixMilli(assignment.Version).UTC().Format(time.RFC3339)))
	return nil
}

func (r *AgentRecord) setAssigned(bound Binding, reported identity.Labels, assignment Assignment) error {
	a := r.Agent
	switch {
	case a.IsRevoked():
		return fault.Usage.Errorf("the agent %s was revoked", a.ID).Code(fault.Conflict).Hint("enroll the host again, with a new token")
	case bound.Segment != "" && bound.Segment != a.Segment:
		return fault.Usage.Errorf("the agent %s is in the segment %s, which is part of its SPIFFE ID", a.ID, a.Segment).Code(fault.Conflict).
			Hint("to move it, run `scout enroll --replace` there, with a token from `scout-hub token create --segment %s`", bound.Segment)
	}
	a.Bound, a.Assignment, a.Labels = bound, assignment, reported
	a.Profile = a.withAssigned(a.Profile)
	if err := a.Check(); err != nil {
		return err
	}
	r.Agent, r.change.Assigned = a, true
	return nil
}

// withAssigned overrides a reported profile with what is assigned. After an operator's edit, reported labels give
// way where there are too many, so that a host cannot block an edit, nor an edit the host's rotation.
func (a Agent) withAssigned(reported identity.Profile) identity.Profile {
	profile := a.Bound.apply(reported)
	profile.Location = cmp.Or(a.Assignment.Location, profile.Location)
	if a.Assignment.Version == 0 {
		return profile
	}
	for _, key := range slices.Backward(slices.Sorted(maps.Keys(profile.Labels))) {
		if _, assigned := a.Bound.Labels[key]; !assigned && len(profile.Labels) > identity.MaxLabels {
			delete(profile.Labels, key)
		}
	}
	return profile
}
