package dial

import (
	"net/http"
	"net/url"
	"strings"
	"testing"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/test/rig"
)

func TestAClientUsesNoProxyWhileItsSettingIsMalformed(t *testing.T) {
	proxyOf := func(host string) (*url.URL, error) {
		return Client(nil).Transport.(transport).proxied.Proxy(&http.Request{URL: &url.URL{Scheme: "https", Host: host}})
	}
	rig.Must(proxyOf("hub.test")) // net/http reads the environment once, and must keep TestMain's proxy
	t.Setenv("HTTPS_PROXY", "http://user:4711/secret@proxy.test:3128")
	if via, err := proxyOf("hub.test"); via != nil || fault.KindOf(err) != fault.Usage ||
		!strings.Contains(err.Error(), "HTTPS_PROXY") || strings.Contains(err.Error(), "4711") {
		t.Errorf("got %v, %v", via, err)
	}
	if via, err := proxyOf("127.0.0.1"); via != nil || err != nil {
		t.Errorf("for loopback, got %v, %v", via, err)
	}
}
