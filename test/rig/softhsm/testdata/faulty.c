// A PKCS#11 module that passes every call on to DIR/real.so. A file in DIR turns a fault
// on, and a counter is a file that grows by a byte.
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

#include "pkcs11go.h"

static CK_FUNCTION_LIST faulty, *real;

static int on(const char *marker) { return access(marker, F_OK) == 0; }

// code is the return value that a marker holds, or CKR_OK.
static CK_RV code(const char *marker) {
	CK_RV status = CKR_OK;
	FILE *file = fopen(marker, "re");
	if (file) fscanf(file, "%lu", &status), fclose(file);
	return status;
}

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
	if (code(DIR "C_Login")) return code(DIR "C_Login");
	return real->C_Login(session, user, pin, size);
}

static CK_RV sign_init(CK_SESSION_HANDLE session, CK_MECHANISM_PTR mechanism, CK_OBJECT_HANDLE key) {
	CK_SESSION_INFO info;
	if (unlink(DIR "lose-sessions") == 0 && real->C_GetSessionInfo(session, &info) == CKR_OK)
		real->C_CloseAllSessions(info.slotID);
	if (on(DIR "hang")) count(DIR "hung");
	while (on(DIR "hang")) usleep(5000);
	if (on(DIR "slow")) {
		static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
		pthread_mutex_lock(&turn);
		usleep(250000);
		pthread_mutex_unlock(&turn);
	}
	if (code(DIR "C_SignInit")) return code(DIR "C_SignInit");
	return real->C_SignInit(session, mechanism, key);
}

// alter copies a template as the faults have it.
static void alter(CK_ATTRIBUTE *to, const CK_ATTRIBUTE *from, CK_ULONG length) {
	static CK_BBOOL yes = CK_TRUE, no = CK_FALSE;
	for (CK_ULONG n = 0; n < length; n++) {
		CK_ATTRIBUTE *a = &to[n];
		*a = from[n];
		if (a->type == CKA_ID && on(DIR "short-id")) a->ulValueLen = 2;
		if (a->type == CKA_ID && on(DIR "one-byte-id")) a->ulValueLen = 1;
		if (a->type == CKA_ID && on(DIR "no-id")) a->ulValueLen = 0;
		if (a->type == CKA_LABEL && on(DIR "short-label")) a->ulValueLen = 8;
		if (a->type == CKA_EXTRACTABLE && on(DIR "extractable")) a->pValue = &yes;
		if (a->type == CKA_SENSITIVE && on(DIR "not-sensitive")) a->pValue = &no;
	}
}

static CK_RV generate(CK_SESSION_HANDLE session, CK_MECHANISM_PTR mechanism, CK_ATTRIBUTE_PTR public, CK_ULONG publics,
		CK_ATTRIBUTE_PTR private, CK_ULONG privates, CK_OBJECT_HANDLE_PTR public_key, CK_OBJECT_HANDLE_PTR private_key) {
	static CK_BBOOL yes = CK_TRUE;
	if (code(DIR "C_GenerateKeyPair")) return code(DIR "C_GenerateKeyPair");
	for (CK_ULONG i = 0; i < privates; i++) {
		if (private[i].type == CKA_SIGN_RECOVER && on(DIR "no-sign-recover")) return CKR_ATTRIBUTE_TYPE_INVALID;
		if (private[i].type == CKA_DERIVE && on(DIR "no-derive")) return CKR_ATTRIBUTE_TYPE_INVALID;
		if (private[i].type == CKA_ID && private[i].ulValueLen > 1 && on(DIR "slot-ids")) return CKR_ATTRIBUTE_VALUE_INVALID;
	}
	CK_ATTRIBUTE new_public[publics], new_private[privates + 1];
	alter(new_public, public, publics);
	alter(new_private, private, privates);
	if (on(DIR "always-authenticate")) new_private[privates++] = (CK_ATTRIBUTE){CKA_ALWAYS_AUTHENTICATE, &yes, sizeof yes};
	CK_RV status = real->C_GenerateKeyPair(session, mechanism, new_public, publics, new_private, privates, public_key, private_key);
	return on(DIR "fail-after-making") ? CKR_FUNCTION_REJECTED : status;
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
		faulty.C_GenerateKeyPair = generate;
	}
	*list = &faulty;
	return CKR_OK;
}
