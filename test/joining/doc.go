// Package joining tests how hosts enroll with no secret: in this process, and with the built programs.
package joining
