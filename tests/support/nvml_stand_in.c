/* The part of NVML that envdoctor uses. It answers from STAND_IN_* variables; see nvidia_stand_in.py. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { SUCCESS = 0, NOT_SUPPORTED = 3, NOT_FOUND = 6, MIG_SLOTS = 7, MIG_STRIDE = 100 };

/* A handle is the GPU's index plus one, and a MIG instance's adds MIG_STRIDE times its slot plus one. */
typedef intptr_t Handle;
typedef struct { unsigned long long total, free, used; } Memory;
typedef struct { char cluster[16]; int status; unsigned clique; unsigned char state; } Fabric;

static const char *text(Handle gpu, const char *key) {
  char name[64];
  snprintf(name, sizeof name, "STAND_IN_GPU%d_%s", (int)(gpu % MIG_STRIDE - 1), key);
  return getenv(name);
}

static int number(Handle gpu, const char *key) { return text(gpu, key) ? atoi(text(gpu, key)) : 0; }

/* How a query of this GPU ends: FAIL_* holds a return code, or "crash". */
static int outcome(Handle gpu, const char *key) {
  if (text(gpu, key) && !strcmp(text(gpu, key), "crash")) abort();
  return number(gpu, key);
}

int nvmlInitWithFlags(unsigned flags) {
  if (getenv("STAND_IN_WAKING_SECONDS")) sleep(atoi(getenv("STAND_IN_WAKING_SECONDS")));
  const char *start = getenv("STAND_IN_START");
  while (!strcmp(start, "hang")) pause();
  if (!strcmp(start, "crash")) abort();
  return atoi(start);
}

int nvmlInit_v2(void) { return nvmlInitWithFlags(0); }
int nvmlShutdown(void) { return SUCCESS; }
const char *nvmlErrorString(int code) { return "stand-in error"; }

int nvmlSystemGetDriverVersion(char *version, unsigned size) {
  snprintf(version, size, "%s", getenv("STAND_IN_DRIVER"));
  return SUCCESS;
}

int nvmlSystemGetCudaDriverVersion(int *version) {
  *version = atoi(getenv("STAND_IN_CUDA"));
  return SUCCESS;
}

int nvmlDeviceGetCount_v2(unsigned *count) {
  *count = atoi(getenv("STAND_IN_COUNT"));
  return SUCCESS;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, Handle *gpu) {
  *gpu = index + 1;
  return number(*gpu, "ERROR");
}

int nvmlDeviceGetName(Handle gpu, char *name, unsigned size) {
  snprintf(name, size, "%s", text(gpu, "NAME"));
  return outcome(gpu, "FAIL_NAME");
}

int nvmlDeviceGetUUID(Handle gpu, char *uuid, unsigned size) {
  snprintf(uuid, size, "%s-%08x-1111-2222-3333-444444444444", gpu > MIG_STRIDE ? "MIG" : "GPU",
           0xabcd0000 + (unsigned)gpu - 1);
  return SUCCESS;
}

int nvmlDeviceGetCudaComputeCapability(Handle gpu, int *major, int *minor) {
  *major = number(gpu, "SM") / 10;
  *minor = number(gpu, "SM") % 10;
  return SUCCESS;
}

int nvmlDeviceGetMemoryInfo(Handle gpu, Memory *memory) {
  memory->total = (unsigned long long)number(gpu, "GIB") << 30;
  memory->used = 1 << 20;
  memory->free = memory->total - memory->used;
  return outcome(gpu, "FAIL_MEMORY");
}

int nvmlDeviceGetComputeMode(Handle gpu, int *mode) {
  *mode = number(gpu, "COMPUTE_MODE");
  return SUCCESS;
}

int nvmlDeviceGetMigMode(Handle gpu, unsigned *current, unsigned *pending) {
  *current = *pending = 1;
  return text(gpu, "MIG_INSTANCES") ? SUCCESS : NOT_SUPPORTED;
}

int nvmlDeviceGetMaxMigDeviceCount(Handle gpu, unsigned *count) {
  *count = MIG_SLOTS;
  return SUCCESS;
}

int nvmlDeviceGetMigDeviceHandleByIndex(Handle gpu, unsigned slot, Handle *instance) {
  *instance = gpu + MIG_STRIDE * (slot + 1);
  if (outcome(gpu, "FAIL_MIG")) return outcome(gpu, "FAIL_MIG");
  return (int)slot < number(gpu, "MIG_INSTANCES") ? SUCCESS : NOT_FOUND;
}

int nvmlDeviceGetGpuFabricInfo(Handle gpu, Fabric *fabric) {
  fabric->state = number(gpu, "FABRIC_STATE");
  fabric->status = SUCCESS;
  return SUCCESS;
}
