// Package team tests a team's day with the built programs: sessions, single sign-on, limited enrollers, finding
// hosts and following the audit log.
package team
