// The workaround "oldStandard" supplies the stream headers from before C++ had namespaces.
#include <fstream>
#include <iomanip>
#include <iostream>
#include <sstream>

using namespace std;
