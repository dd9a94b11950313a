// A PKCS#11 module that passes every call on to DIR/real.so. A file in DIR turns a fault
// on, and a counter is a file that grows by a byte.
#include <dlfcn.h>
#include <fcntl.h>
#include <unistd.h>

#include "pkcs11go.h"

static CK_FUNCTION_LIST faulty, *real;

static int on(const char *marker) { return access(marker, F_OK) == 0; }

static void count(const char *counter) {
	int file = open(counter, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
	write(file, ".", 1);
	close(file);
}

static CK_RV token_info(CK_SLOT_ID slot, CK_TOKEN_INFO_PTR info) {
	CK_RV status = real->C_GetTokenInfo(slot, info);
	if (on(DIR "final-try")) info->flags |= CKF_USER_PIN_FINAL_TRY;
	if (on(DIR "locked")) info->flags |= CKF_USER_PIN_LOCKED;
	return status;
}

static CK_RV log_in(CK_SESSION_HANDLE session, CK_USER_TYPE user, CK_UTF8CHAR_PTR pin, CK_ULONG size) {
	count(DIR "logins");
	return real->C_Login(session, user, pin, size);
}

static CK_RV sign_init(CK_SESSION_HANDLE session, CK_MECHANISM_PTR mechanism, CK_OBJECT_HANDLE key) {
	CK_SESSION_INFO info;
	if (unlink(DIR "lose-sessions") == 0 && real->C_GetSessionInfo(session, &info) == CKR_OK)
		real->C_CloseAllSessions(info.slotID);
	if (on(DIR "hang")) count(DIR "hung");
	while (on(DIR "hang")) usleep(5000);
	return real->C_SignInit(session, mechanism, key);
}

CK_RV C_GetFunctionList(CK_FUNCTION_LIST_PTR_PTR list) {
	if (!real) {
		void *library = dlopen(DIR "real.so", RTLD_NOW);
		if (!library) return CKR_GENERAL_ERROR;
		((CK_C_GetFunctionList)dlsym(library, "C_GetFunctionList"))(&real);
		faulty = *real;
		faulty.C_GetTokenInfo = token_info;
		faulty.C_Login = log_in;
		faulty.C_SignInit = sign_init;
	}
	*list = &faulty;
	return CKR_OK;
}
