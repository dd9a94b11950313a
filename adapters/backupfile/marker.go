package backupfile

import (
	"io"
	"slices"

	"filippo.io/age"
)

// markerType names an empty stanza in the age header. It tells a backup, which may be replaced, from
// other age files without a key. Readers of age skip the stanzas that they do not know.
const markerType = "scout-hub-backup"

// markedRecipient adds the marker to a recipient's stanzas. The marker cannot be a recipient of
// its own, since age requires all recipients to have the same labels.
type markedRecipient struct{ age.Recipient }

func (m markedRecipient) WrapWithLabels(fileKey []byte) (stanzas []*age.Stanza, labels []string, err error) {
	if labeled, ok := m.Recipient.(age.RecipientWithLabels); ok {
		stanzas, labels, err = labeled.WrapWithLabels(fileKey)
	} else {
		stanzas, err = m.Wrap(fileKey)
	}
	return append(stanzas, &age.Stanza{Type: markerType}), labels, err
}

func hasMarker(encrypted io.Reader) bool {
	var probe markerProbe
	_, _ = age.Decrypt(encrypted, &probe) // always fails, since the probe has no key
	return probe.found
}

// markerProbe is an identity only so that age parses the header for it.
type markerProbe struct{ found bool }

func (p *markerProbe) Unwrap(stanzas []*age.Stanza) ([]byte, error) {
	p.found = slices.ContainsFunc(stanzas, func(s *age.Stanza) bool { return s.Type == markerType })
	return nil, age.ErrIncorrectIdentity
}
