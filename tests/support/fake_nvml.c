/* A fake libnvidia-ml with two GPUs. Files in $FAKE_NVML set its responses, and `locks` there
   records each change of clocks. A file named after a function holds the error that it returns. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static FILE *open_state(const char *name, const char *mode) {
  char path[4096];
  snprintf(path, sizeof path, "%s/%s", getenv("FAKE_NVML"), name);
  return fopen(path, mode);
}

static int read_value(const char *name, int result) {
  FILE *file = open_state(name, "r");
  if (file && fscanf(file, "%d", &result) != 1) result = 0;
  if (file) fclose(file);
  return result;
}

static int record_change(const char *function, const char *change, long gpu) {
  if (read_value(function, 0)) return read_value(function, 0);
  FILE *file = open_state("locks", "a");
  fprintf(file, "%s %ld\n", change, gpu);
  return fclose(file);
}

#define STATUS read_value(__func__, 0)
int nvmlInitWithFlags(void) { return STATUS; }
int nvmlShutdown(void) { return 0; }
const char *nvmlErrorString(void) { return "a fake error"; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 2; return STATUS; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, long *gpu) {
  *gpu = index + 1;
  return STATUS ? STATUS : read_value(index ? "second_refuses" : "first_refuses", 0);
}
int nvmlDeviceGetHandleByUUID(char *uuid, long *gpu) { *gpu = uuid[4] - '0'; return STATUS; }
int nvmlDeviceGetUUID(long gpu, char *uuid) { sprintf(uuid, "GPU-%ldabc", gpu); return STATUS; }
int nvmlDeviceGetName(long gpu, char *name) { sprintf(name, "Fake GPU %ld", read_value("same_model", 0) ? 1 : gpu); return STATUS; }
int nvmlSystemGetDriverVersion(char *version) { strcpy(version, "600.1"); return STATUS; }
int nvmlDeviceGetClockInfo(long gpu, int kind, unsigned *mhz) { *mhz = read_value("clock", 1500); return STATUS; }
int nvmlDeviceGetTemperature(long gpu, int kind, unsigned *celsius) { *celsius = 55; return STATUS; }
int nvmlDeviceGetCurrentClocksEventReasons(long gpu, long long *bits) { *bits = read_value("reasons", 0); return STATUS; }
int nvmlDeviceSetGpuLockedClocks(long gpu) { return record_change(__func__, "lock", gpu); }
int nvmlDeviceResetGpuLockedClocks(long gpu) { return record_change(__func__, "reset", gpu); }

int nvmlDeviceGetComputeRunningProcesses_v3(long gpu, unsigned *count, void *list) {
  *count = read_value("processes", 0);
  if (*count && list) *(unsigned *)list = 4242;
  return STATUS ? STATUS : *count && !list ? 7 /* insufficient size */ : 0;
}

int nvmlSystemGetProcessName(unsigned pid, char *name) { strcpy(name, "notebook"); return STATUS; }
int nvmlDeviceGetCudaComputeCapability(long gpu, int *major, int *minor) { *major = read_value("major", 9); *minor = 0; return STATUS; }
int nvmlDeviceGetUtilizationRates(long gpu, unsigned *percent) { *percent = read_value("use", 0); return STATUS; }

int nvmlDeviceGetMemoryInfo_v2(long gpu, long long *memory) {
  memory[4] = (long long)read_value("used_mib", 1) << 20;
  return STATUS;
}
