// Package firstboot tests each way in which a Hub gets its deployment, with the built
// programs and, for the setup page, Chromium.
//
// To look at the page, run the tests with -artifacts: they leave screenshots.
package firstboot
