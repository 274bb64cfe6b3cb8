/* The workaround "oldStandard" puts this in front of the real header. Code from before 2008 often has
   a getline of its own, which the C library now declares differently. */
#define getline stillmade_unused_getline
#include_next <stdio.h>
#undef getline
