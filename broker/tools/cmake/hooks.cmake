# CMake includes this at a project's first project() call. It serves FetchContent from the pinned
# dependencies, and says what the project looked for.

cmake_policy(PUSH)
cmake_policy(VERSION 3.24)

# A project may write into a dependency's source, so it gets a copy, made only if it asks.
function(stillmade_copy_source variable access copy)
  # CPM empties its variable once it has read it.
  if(access STREQUAL "READ_ACCESS" AND copy AND NOT EXISTS "${copy}")
    file(COPY "${stillmade_original_${variable}}/" DESTINATION "${copy}")
    # CPM forgets this argument for a source that it is given.
    if("PATCH_COMMAND" IN_LIST CPM_ARGS_UNPARSED_ARGUMENTS)
      message(STATUS "stillmade: without patch ${CPM_ARGS_NAME}")
    endif()
  endif()
endfunction()

function(stillmade_serve_sources)
  file(GLOB names RELATIVE /inputs/sources /inputs/sources/*)
  foreach(name IN LISTS names)
    string(TOUPPER "FETCHCONTENT_SOURCE_DIR_${name}" variable)
    string(TOLOWER "${name}" folder)
    set(stillmade_original_${variable} "/inputs/sources/${name}" CACHE INTERNAL "")
    set(${variable} "${CMAKE_BINARY_DIR}/_deps/${folder}-src" PARENT_SCOPE)
    variable_watch(${variable} stillmade_copy_source)
    # CPM can call FetchContent in a way that ignores that variable, and has one of its own.
    set(stillmade_original_CPM_${name}_SOURCE "/inputs/sources/${name}" CACHE INTERNAL "")
    set(CPM_${name}_SOURCE "${CMAKE_BINARY_DIR}/_deps/${folder}-src" PARENT_SCOPE)
    variable_watch(CPM_${name}_SOURCE stillmade_copy_source)
  endforeach()
endfunction()

function(stillmade_say verdict kind property)
  get_property(names GLOBAL PROPERTY ${property})
  foreach(name IN LISTS names)
    message(STATUS "stillmade: ${verdict} ${kind} ${name}")
  endforeach()
endfunction()

# A package's own configuration searches for much that the project never asked for, and CMake
# takes a find module that tells no outcome for one that has failed.
function(stillmade_say_missing_packages)
  set(passed_over "")
  get_property(names GLOBAL PROPERTY PACKAGES_NOT_FOUND)
  foreach(name IN LISTS names)
    string(REGEX REPLACE "^(Qt[56]|KF[56]|boost_)(.)" "\\2" word "${name}")
    execute_process(
      COMMAND grep -rqsiF --include=CMakeLists.txt --include=*.cmake -- "${word}" /work/src /inputs/sources
      RESULT_VARIABLE is_foreign)
    execute_process(
      COMMAND grep -rLsiE --include=Find${name}.cmake "_FOUND|handle_standard_args|libfind_process" /work/src
      OUTPUT_VARIABLE silent_module)
    if(NOT is_foreign AND NOT silent_module)
      message(STATUS "stillmade: without package ${name}")
    else()
      string(TOLOWER "${name}" name)
      list(APPEND passed_over "${name}")
    endif()
  endforeach()
  set(passed_over "${passed_over}" PARENT_SCOPE)
endfunction()

function(stillmade_report)
  # The project may have turned these messages off for its own.
  set(CMAKE_MESSAGE_LOG_LEVEL STATUS)
  set(CMAKE_MESSAGE_INDENT "")
  stillmade_say(found package PACKAGES_FOUND)
  stillmade_say_missing_packages()
  stillmade_say(found feature ENABLED_FEATURES)
  stillmade_say(without feature DISABLED_FEATURES)

  # CMake patches no source that it did not download.
  file(GLOB served RELATIVE /inputs/sources /inputs/sources/*)
  foreach(name IN LISTS served)
    string(TOLOWER "${name}" lower)
    get_property(details GLOBAL PROPERTY "_FetchContent_${lower}_savedDetails")
    if("PATCH_COMMAND" IN_LIST details)
      message(STATUS "stillmade: without patch ${name}")
    endif()
  endforeach()

  get_property(names DIRECTORY PROPERTY CACHE_VARIABLES)
  foreach(name IN LISTS names)
    get_property(help CACHE "${name}" PROPERTY HELPSTRING)
    get_property(type CACHE "${name}" PROPERTY TYPE)
    set(value "$CACHE{${name}}")
    set(subject "${name}")
    set(kind "")
    if(name MATCHES "^CMAKE_DISABLE_FIND_PACKAGE_(.+)")
      set(subject "${CMAKE_MATCH_1}")
      if(${name})
        message(STATUS "stillmade: without package ${subject}")
      endif()
    elseif(name MATCHES "^CMAKE_")
    elseif(name MATCHES "^__pkg_config_checked_(.+)")
      # Find modules ask pkg-config for hints under such names, and then decide by themselves.
      set(subject "${CMAKE_MATCH_1}")
      if(NOT subject MATCHES "^(_|PC_|PKG_)|_(PC|PKG)$")
        set(kind package)
        set(value "$CACHE{${subject}_FOUND}")
      endif()
    elseif(help MATCHES "^Path to a (library|file|program)\\.$")
      set(kind "${CMAKE_MATCH_1}")
    elseif(type STREQUAL "FILEPATH" AND value MATCHES "(-NOTFOUND|\\.so|\\.a)$")
      # A search with its own DOC does not say what it was for.
      set(kind program)
      if(value MATCHES "\\.(so|a)$" OR name MATCHES "LIB|[Ll]ib")
        set(kind library)
      endif()
    elseif(type STREQUAL "PATH" AND value MATCHES "-NOTFOUND$" AND NOT help MATCHES "CMake configuration file")
      set(kind file)
    endif()
    string(REGEX MATCH "^[^_]+" package "${name}")
    string(TOLOWER "${package}" package)
    if(package IN_LIST passed_over)
      # The search for that package has made this one.
    elseif(kind AND value)
      message(STATUS "stillmade: found ${kind} ${subject}")
    elseif(kind)
      message(STATUS "stillmade: without ${kind} ${subject}")
    endif()
  endforeach()
endfunction()

stillmade_serve_sources()
cmake_language(DEFER DIRECTORY "${CMAKE_SOURCE_DIR}" CALL stillmade_report)
cmake_policy(POP)
