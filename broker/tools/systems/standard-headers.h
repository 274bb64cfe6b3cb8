/* The workaround "standardHeaders" starts each C and C++ file with this one. Old code relies on
   these headers without including them, because other headers once did. */
#ifndef __ASSEMBLER__

/* A file's own definition of this would come too late for the headers below. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE 1
#endif

#include <ctype.h>
#include <limits.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sysmacros.h>
#include <sys/time.h>
#include <sys/types.h>
#include <time.h>
#include <unistd.h>

#ifdef __cplusplus
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <functional>
#include <limits>
#include <memory>
#include <stdexcept>
#include <string>
#include <utility>
#if __cplusplus >= 201103L
#include <array>
#include <cstdint>
#endif
#endif

#endif
