/* The C library has merged this header into another. */
#include <locale.h>
