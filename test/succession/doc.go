// Package succession tests, with the built programs, that a fleet follows its Hub to a new CA
// and a new policy signer, and follows nobody else.
package succession
